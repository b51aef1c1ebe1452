// Arguments of the kernels that the sets have in common. Plain enough to pass to a GPU kernel by
// value.
#ifndef VAESTREAM_KERNELS_SETS_PRIMITIVE_ARGS_H_
#define VAESTREAM_KERNELS_SETS_PRIMITIVE_ARGS_H_

#include <cstdint>

#include "kernels/device/frames.h"
#include "kernels/device/host_device.h"

namespace vaestream {

// Whether an epilogue ends in the operator Norm, and then in Silu.
enum class NormMode : uint8_t { kNone, kPlain, kSilu };

// Lays paged frames end to end, each enlarged `factor` times and then given a margin. A null frame
// becomes zeros; that needs `factor` to be 1.
struct GatherArgs {
  const void* in[kMaxFrames] = {};
  void* out = nullptr;
  int frames = 0;
  Extent extent;
  int pixel_bytes = 0;  // A multiple of 16.
  int factor = 1;
  int margin = 0;  // Pixels on each side, which repeat the edge or reflect the frame.
  bool reflects = false;
  bool widens = false;  // The pages hold 8-bit levels, which become numbers.
};

// Makes a frame of twice `extent` from the sums of folded upsampling. Those have one row and one
// column more than `extent`, and each holds the 2x2 output pixels that read the same input pixels.
struct InterleaveArgs {
  const void* in = nullptr;
  void* out = nullptr;
  Extent extent;
  int pixel_bytes = 0;  // Of `out`; a multiple of 16.

  // Which pixel of `in` goes to that place in `out`.
  VAESTREAM_HOST_DEVICE int64_t Source(int y, int x) const {
    return (int64_t{(y + 1) / 2} * (extent.width + 1) + (x + 1) / 2) * 4 + y % 2 * 2 + x % 2;
  }
};

// Output channel c of phase p, counted over [frame, dy, dx], is input channel
// (c * channel_stride + p * phase_stride) / repeats, or zero if there is none.
struct ShuffleArgs {
  const void* in[kMaxFrames] = {};
  void* out[kMaxFrames] = {};
  int frames = 0;
  Extent extent;
  int in_channels = 0;
  int out_channels = 0;
  int space = 1;
  int time = 1;
  int repeats = 1;
  int channel_stride = 1;
  int phase_stride = 1;  // 1 if there are repeats.
};

struct SiluArgs {
  const void* in[kMaxFrames] = {};
  void* out[kMaxFrames] = {};
  int frames = 0;
  int64_t values = 0;  // In each frame.
};

// sum = in + bias + residual; raw = sum; normed = norm(sum).
struct EpilogueArgs {
  struct Frame {
    const void* in = nullptr;
    const float* bias = nullptr;
    const void* residual = nullptr;  // Optional, as the outputs are. May equal `raw`.
    void* raw = nullptr;
    void* normed = nullptr;
  };
  Frame frame[32];  // Enough for the small frames of many sessions.
  int frames = 0;
  int64_t pixels = 0;  // In each frame.
  int channels = 0;
  int in_pitch = 0;  // Elements from one pixel of `in` to the next.
  const float* gamma = nullptr;
  NormMode norm = NormMode::kNone;
  float epsilon = 0;
  const float* int8_gain = nullptr;  // If set, `normed` is of Form::kInt8, with these gains.
};

// The epilogue of all of a tile's frames at once, with one of Winograd's transforms on either side:
//   sum = before * in + bias + residual; raw = sum; normed = after * (kept, norm(sum))
// and the last two of norm(sum) replace `kept`. A null page reads as zeros, and is not written.
struct MixArgs {
  static constexpr int kFrames = 4;
  static constexpr int kPoints = kFrames + 2;
  struct Pages {
    const void* in[kPoints] = {};  // May be pages of `raw` or `normed`.
    const void* residual[kFrames] = {};
    void* raw[kFrames] = {};
    void* normed[kPoints] = {};
    void* kept[2] = {};
  };
  Pages job[16];
  int jobs = 0;
  int frames = 0;  // 2 or 4.
  int64_t pixels = 0;
  int channels = 0;
  const float* bias = nullptr;
  const float* gamma = nullptr;
  NormMode norm = NormMode::kNone;
  float epsilon = 0;
  float before[kFrames][kPoints] = {};
  float after[kPoints][kPoints] = {};
};

// target = clamp(in + bias), as the operator Pixels says.
struct PixelArgs {
  const void* in = nullptr;
  const float* bias = nullptr;
  int64_t pixels = 0;  // Of `in`, whose frames lie end to end.
  int width = 0;
  int channels = 0;
  int patch = 1;
  // If more than one, each pixel of `in` has `channels` for each tap in time, and tap i of a sum
  // lies i frames further on.
  int taps = 1;
  int64_t frame_pixels = 0;
  PixelTarget target;

  VAESTREAM_HOST_DEVICE int64_t tap_step() const { return (frame_pixels * taps + 1) * channels; }
};

// c[m, n] = scale * a[m, k] * b[k, n], all row-major. Pitches count elements.
struct MatMulArgs {
  int m = 0;
  int n = 0;
  int k = 0;
  const void* a = nullptr;
  int a_pitch = 0;
  const void* b = nullptr;
  int b_pitch = 0;
  bool b_transposed = false;  // Stored as [n, k].
  void* c = nullptr;
  int c_pitch = 0;
  bool c_is_fp32 = false;
  float scale = 1;
};

// Each row of `out` is `total` times the softmax of that row of `scores`.
struct SoftmaxArgs {
  const float* scores = nullptr;
  void* out = nullptr;
  int rows = 0;
  int columns = 0;
  int pitch = 0;
  float total = 1;
};

}  // namespace vaestream

#endif  // VAESTREAM_KERNELS_SETS_PRIMITIVE_ARGS_H_
