// What one launch of the attention kernel is told. Shared by host and device code.
#ifndef VAESTREAM_KERNELS_SETS_SM90_ATTENTION_PARAMS_H_
#define VAESTREAM_KERNELS_SETS_SM90_ATTENTION_PARAMS_H_

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <cstdint>

#include "kernels/device/frames.h"

namespace vaestream::sm90 {

// The one head size: 64 queries' outputs fill a warpgroup's registers.
inline constexpr int kHeadSize = 384;
inline constexpr int kQueriesInBlock = 128;
// A box of the tensor map: one row of the 128-byte swizzle, for one tile of keys.
inline constexpr int kBoxChannels = 64;
inline constexpr int kKeysInTile = 32;
inline constexpr int kMaxAttentionFrames = 16;

// Each query's result over one range of keys: kHeadSize weighted sums, then the highest exponent
// and the total weight, padded to whole vectors.
inline constexpr int kPartialFloats = kHeadSize + 4;

struct AttentionParams {
  CUtensorMap qkv;  // Each frame as one row of tokens.
  int tokens;
  float scale;
  // The keys are cut into ranges, so that a frame with few queries still fills the card.
  int ranges;
  int tiles_in_range;
  float* partials;  // [frames, tokens, ranges, kPartialFloats]
  int frames;
  int32_t pages[kMaxAttentionFrames];
  void* out[kMaxAttentionFrames];
};

cudaError_t LaunchAttention(const AttentionParams& params, DType dtype, cudaStream_t stream);

}  // namespace vaestream::sm90

#endif  // VAESTREAM_KERNELS_SETS_SM90_ATTENTION_PARAMS_H_
