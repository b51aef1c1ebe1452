// Arguments of the kernels that a transformer's blocks need. Plain enough to pass to a GPU kernel
// by value. The operators of kernels/ops/ with the same names say what each computes.
#ifndef VAESTREAM_KERNELS_SETS_TRANSFORMER_ARGS_H_
#define VAESTREAM_KERNELS_SETS_TRANSFORMER_ARGS_H_

#include <cmath>
#include <cstdint>

#include "kernels/device/frames.h"
#include "kernels/device/host_device.h"

namespace vaestream {

struct SwiGluArgs {
  const void* in[kMaxFrames] = {};
  void* out[kMaxFrames] = {};
  int frames = 0;
  int64_t pixels = 0;
  int channels = 0;  // Of the result.
};

struct RopeArgs {
  static constexpr int kMostPairs = 32;

  const void* in[kMaxFrames] = {};
  void* out[kMaxFrames] = {};  // May equal `in`.
  int frames = 0;
  Extent extent;
  int channels = 0;
  int rotated = 0;
  int head_size = 0;
  float epsilon = 0;
  const float* gamma = nullptr;
  // A pair's angle is time[frame] + row * per_row + column * per_column. The host reduces the first
  // in double precision, so that it is as exact after a day as at the start.
  float time[kMaxFrames][kMostPairs] = {};
  float per_row[kMostPairs] = {};
  float per_column[kMostPairs] = {};
};

// Frame i of `queries` attends to frames i to i + time_taps - 1 of `keys`.
struct NeighborhoodArgs {
  static constexpr int kMostTaps = 13;
  // Kernels take queries in squares of this side, whose boxes together span at most 16 columns.
  static constexpr int kSquare = 4;

  const void* keys[kMaxFrames + kMostTaps - 1] = {};  // With their values.
  const void* queries[kMaxFrames] = {};
  void* out[kMaxFrames] = {};
  int frames = 0;
  Extent extent;
  int channels = 0;
  int head_size = 0;
  int time_taps = 0;
  Extent box;  // No larger than `extent`.
};

// The first key along an axis of `size`, for a query at `at` and a box of `taps`.
VAESTREAM_HOST_DEVICE inline int BoxStart(int at, int taps, int size) {
  const int centred = at - taps / 2;
  if (centred < 0) return 0;
  return centred > size - taps ? size - taps : centred;
}

struct NoiseArgs {
  static constexpr int kPatch = 4;
  static constexpr int kChannels = 3 * kPatch * kPatch;

  void* out[kMaxFrames] = {};
  int frames = 0;
  Extent extent;
  int64_t first_frame = 0;
  uint64_t seed = 0;
};

// SplitMix64 of the value's place among the finished pixels, and then the Box-Muller transform.
VAESTREAM_HOST_DEVICE inline float NoiseAt(const NoiseArgs& args, int frame, int64_t pixel,
                                           int channel) {
  constexpr int kPatch = NoiseArgs::kPatch;
  const uint64_t width = args.extent.width;
  const uint64_t row =
      (static_cast<uint64_t>(args.first_frame + frame) * args.extent.height + pixel / width) *
          kPatch +
      channel % kPatch;
  const uint64_t column = pixel % width * kPatch + channel / kPatch % kPatch;
  const uint64_t index = (row * width * kPatch + column) * 3 + channel / (kPatch * kPatch);
  uint64_t state = args.seed + (index + 1) * 0x9E3779B97F4A7C15;
  state = (state ^ (state >> 30)) * 0xBF58476D1CE4E5B9;
  state = (state ^ (state >> 27)) * 0x94D049BB133111EB;
  state ^= state >> 31;
  const float uniform = static_cast<float>((state >> 40) + 1) * 0x1p-24F;
  // The cosine as a sine of at most a quarter turn, since a larger angle rounds more coarsely.
  const auto turn = static_cast<int>(state & 0xFFFFFF);
  const int folded = turn < 0x800000 ? 0x400000 - turn : turn - 0xC00000;
  const float angle = static_cast<float>(folded) * 0x1.921fb6p-22F;  // 2 pi / 2^24
  return sqrtf(-2 * logf(uniform)) * sinf(angle);
}

}  // namespace vaestream

#endif  // VAESTREAM_KERNELS_SETS_TRANSFORMER_ARGS_H_
