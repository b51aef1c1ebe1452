// The two operators of the `sm90` set. Each takes only what sm90_set.cc does not decline.
#ifndef VAESTREAM_KERNELS_SETS_SM90_OPERATORS_H_
#define VAESTREAM_KERNELS_SETS_SM90_OPERATORS_H_

#include <memory>

#include "absl/status/statusor.h"
#include "kernels/sets/conv_fusion.h"
#include "kernels/sets/cuda/cuda_device.h"

namespace vaestream::sm90 {

Requirements ConvRequirements(const ConvFusion& fusion);

absl::StatusOr<std::unique_ptr<Operator>> MakeConv(cuda::CudaDevice& device, DType dtype,
                                                   const ConvFusion& fusion,
                                                   const FusionWeights& weights);

std::unique_ptr<Operator> MakeAttention(cuda::CudaDevice& device, DType dtype,
                                        const Attention& attention);

}  // namespace vaestream::sm90

#endif  // VAESTREAM_KERNELS_SETS_SM90_OPERATORS_H_
