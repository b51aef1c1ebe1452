// The operators of the `sm90` set. Each takes only what sm90_set.cc does not decline.
#ifndef VAESTREAM_KERNELS_SETS_SM90_OPERATORS_H_
#define VAESTREAM_KERNELS_SETS_SM90_OPERATORS_H_

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/sets/conv_fusion.h"
#include "kernels/sets/cuda/cuda_device.h"
#include "kernels/sets/sm90/block_fusion.h"

namespace vaestream::sm90 {

// These answer, for a convolution, the methods of OperatorSet that have like names.
std::string_view WhyConvDeclined(const ConvFusion& fusion);
Form ConvForm(const ConvFusion& fusion, int frames, bool int8);
Requirements ConvRequirements(const ConvFusion& fusion);
std::vector<std::string> ConvKernels(const ConvFusion& fusion, int frames);

absl::StatusOr<std::unique_ptr<Operator>> MakeConv(cuda::CudaDevice& device, DType dtype,
                                                   const ConvFusion& fusion,
                                                   const FusionWeights& weights);

Requirements BlockRequirements(const BlockFusion& fusion);

// `weights` has an element for each part.
absl::StatusOr<std::unique_ptr<Operator>> MakeBlock(cuda::CudaDevice& device, DType dtype,
                                                    const BlockFusion& fusion,
                                                    std::span<const Weights> weights);

std::unique_ptr<Operator> MakeAttention(cuda::CudaDevice& device, DType dtype,
                                        const Attention& attention);

}  // namespace vaestream::sm90

#endif  // VAESTREAM_KERNELS_SETS_SM90_OPERATORS_H_
