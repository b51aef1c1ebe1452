// What one launch of the convolution kernel is told. Shared by host and device code.
#ifndef VAESTREAM_KERNELS_SETS_SM90_CONV_PARAMS_H_
#define VAESTREAM_KERNELS_SETS_SM90_CONV_PARAMS_H_

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <cstdint>

#include "kernels/sets/primitive_args.h"

namespace vaestream::sm90 {

// One matrix product covers a subtile of 8x8 pixels. A strip is a row of subtiles.
inline constexpr int kSubtile = 8;
// Input channels are taken in blocks of one row of the 64-byte swizzle, and a product takes half.
inline constexpr int kRowBytes = 64;
inline constexpr int kProductBytes = 32;

inline constexpr int kConsumers = 2;  // Warpgroups, each with a strip of its own.
inline constexpr int kConsumerWarps = kConsumers * 4;
inline constexpr int kMaxJobs = 16;
inline constexpr int kMaxOutputFrames = 96;
inline constexpr int kSharedBytes = 227 << 10;
// Of those, what goes to alignment and barriers.
inline constexpr int kSharedOverhead = 2 << 10;

// What one consumer holds in accumulators.
struct Tile {
  int filters;
  int subtiles;
  bool operator==(const Tile&) const = default;
};

inline constexpr Tile kWideTile = {192, 2};
inline constexpr Tile kLongTile = {96, 4};
inline constexpr Tile kSmallTile = {96, 2};  // Where the others would leave multiprocessors idle.
inline constexpr Tile kEvenTile = {128, 2};  // For widths that are powers of two.
// For finished frames: the 3 or 12 channels of four successive frames are the filters.
inline constexpr Tile kPixelTile = {16, 4};
inline constexpr Tile kPatchTile = {48, 4};
inline constexpr int kPixelFrames = 4;

struct OutputPages {
  const void* residual;  // Each may be null.
  void* raw;
  void* normed;
};

struct ConvParams {
  CUtensorMap input;

  // Packed by conv_weights.h.
  const void* weights;
  const void* bias;    // Of the sums' type.
  const float* scale;  // Of each filter's integer sum.
  const float* gamma;
  int padded_filters;  // Of one variant.
  int out_channels;
  NormMode norm;
  float epsilon;

  // The sum runs over time taps, then channel blocks, then taps x taps in space.
  int time_taps;
  int channel_blocks;
  int whole_blocks;  // If one fewer, the last block has channels for one product only.
  int taps;

  // A layer has one set of filters for each variant: each of the upsample^2 output pixels of an
  // input pixel, or each of the time_split output frames of an input frame.
  int upsample;
  int time_split;
  int variants;

  // A task is one filter tile of one variant, for kConsumers successive strips.
  Extent extent;  // Of the input.
  int frames;     // Strips at one place in one job.
  int strips_across;
  int strips_down;
  int jobs;
  int filter_tiles;
  int tasks;

  int halo;  // Pixels on each side of a strip.
  int input_stages;
  int strip_bytes;  // Of one consumer's part of an input stage.
  int weight_stages;

  int32_t pages[kMaxJobs][kMaxFrames];  // Handles within `input`.
  union {
    OutputPages outputs[kMaxOutputFrames];  // By job, then output frame.
    PixelTarget pixels[kMaxJobs] = {};
  };
};

// The input and the weights are `dtype`, as the output is, or with `int8` 8-bit levels.
cudaError_t LaunchConv(const ConvParams& params, Tile tile, DType dtype, bool int8, int blocks,
                       cudaStream_t stream);

}  // namespace vaestream::sm90

#endif  // VAESTREAM_KERNELS_SETS_SM90_CONV_PARAMS_H_
