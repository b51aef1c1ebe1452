// Any one operator. To add one, write a struct like Conv and list it in Op. It has:
//
//   kInputs    how many values it reads
//   Describe   a few words for tables and messages
//   Shape      its result's shape, or INVALID_ARGUMENT with the reason
//   Reference  what it means, if it computes anything
//   Flops      for one frame, counting a multiply-add as two, if it does products
//   window     if it reads other frames of its first input than its result's own
#ifndef VAESTREAM_KERNELS_OPS_OP_H_
#define VAESTREAM_KERNELS_OPS_OP_H_

#include <string>
#include <variant>

#include "absl/status/statusor.h"
#include "kernels/ops/activation.h"
#include "kernels/ops/add.h"
#include "kernels/ops/attention.h"
#include "kernels/ops/conv.h"
#include "kernels/ops/neighborhood_attention.h"
#include "kernels/ops/noise.h"
#include "kernels/ops/norm.h"
#include "kernels/ops/pixels.h"
#include "kernels/ops/rope.h"
#include "kernels/ops/shuffle.h"
#include "kernels/ops/views.h"

namespace vaestream {

using Op = std::variant<Input, DropFrames, PrependFrames, RepeatLastFrame, CutFrames, Conv,
                        Attention, NeighborhoodAttention, Norm, QkNormRope, Silu, SwiGlu, Add,
                        Shuffle, Noise, Pixels>;

template <typename T>
bool Is(const Op& op) {
  return std::holds_alternative<T>(op);
}

std::string Describe(const Op& op);

// Also checks the number of inputs, and that a frame's channels are a multiple of
// kChannelAlignment.
absl::StatusOr<ValueShape> ShapeOf(const Op& op, Shapes inputs);

// Whether it needs a kernel. The operators of views.h do not.
bool Computes(const Op& op);

Window WindowOf(const Op& op);

// The frames that it makes of each frame of its input.
int TimeFactor(const Op& op);

// For one input frame of `extent`.
double Flops(const Op& op, Extent extent);

// Needs Computes(op).
Channels Reference(const Op& op, const Operands& operands, PixelIndex at);

// How many values its gamma has, for a result of `channels`.
int GammaSize(const Op& op, int channels);

// INVALID_ARGUMENT unless `weights` has just what `op` needs for a result of `channels`.
absl::Status CheckWeights(const Op& op, int channels, const Weights& weights);

}  // namespace vaestream

#endif  // VAESTREAM_KERNELS_OPS_OP_H_
