// What the two kernels for a transformer's linear layers are told. Shared by host and device code.
#ifndef VAESTREAM_KERNELS_SETS_SM90_LINEAR_PARAMS_H_
#define VAESTREAM_KERNELS_SETS_SM90_LINEAR_PARAMS_H_

#include <cuda_runtime_api.h>

#include <cstdint>

#include "kernels/sets/transformer_args.h"

namespace vaestream::sm90 {

// The one width, which is that of LTX-2.5's last stage: 64 pixels of it fill half of a warpgroup's
// registers as sums, or a quarter as an operand.
inline constexpr int kLinearWidth = 256;
inline constexpr int kLinearPixels = 64;
inline constexpr int kRotatedHead = 64;

// out = rope(linear([norm](in))). The filters are in blocks of kLinearWidth, of which the first is
// rotated.
struct ProjectionParams {
  RopeArgs rope;
  const void*
      weights;  // Each block packed for an operand in registers. They include a norm's gamma.
  const float* bias;
  bool normed;
  float epsilon;
};

cudaError_t LaunchProjection(const ProjectionParams& params, DType dtype, int multiprocessors,
                             cudaStream_t stream);

// The MLP takes this many of its hidden channels at a time.
inline constexpr int kHiddenChunk = 64;

// x = linear(attended) + residual;  y = linear(swiglu(linear(norm(x)))) + x;  out = y [+
// linear(context)].
struct FeedForwardParams {
  const void* attended[kMaxFrames];
  const void* residual[kMaxFrames];
  const void* context[kMaxFrames];  // May be null.
  void* out[kMaxFrames];            // May equal `residual`.
  int frames;
  int pixels;  // In each frame.
  // Packed in the order of their use: the first layer; for each chunk its gates and what they gate,
  // and then its part of the layer after; and the context's layer.
  const void* weights;
  int chunks;
  const float* first_bias;
  const float* hidden_bias;  // By chunk, as the filters are.
  const float* last_bias;    // With the context's added.
  const float* gamma;
  float epsilon;
};

cudaError_t LaunchFeedForward(const FeedForwardParams& params, DType dtype, int multiprocessors,
                              cudaStream_t stream);

}  // namespace vaestream::sm90

#endif  // VAESTREAM_KERNELS_SETS_SM90_LINEAR_PARAMS_H_
