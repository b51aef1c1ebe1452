// The two operators of the `sm90` set. Each takes only what sm90_set.cc's CanUse accepts.
#ifndef VAESTREAM_KERNELS_SETS_SM90_OPERATORS_H_
#define VAESTREAM_KERNELS_SETS_SM90_OPERATORS_H_

#include <memory>

#include "absl/status/statusor.h"
#include "kernels/sets/cuda/cuda_device.h"
#include "kernels/sets/operator.h"

namespace vaestream::sm90 {

absl::StatusOr<std::unique_ptr<Operator>> MakeConv(cuda::CudaDevice& device, DType dtype,
                                                   const OpSpec& spec, const OpWeights& weights);

std::unique_ptr<Operator> MakeAttention(cuda::CudaDevice& device, DType dtype, const OpSpec& spec);

}  // namespace vaestream::sm90

#endif  // VAESTREAM_KERNELS_SETS_SM90_OPERATORS_H_
