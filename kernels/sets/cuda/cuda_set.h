#ifndef VAESTREAM_KERNELS_SETS_CUDA_CUDA_SET_H_
#define VAESTREAM_KERNELS_SETS_CUDA_CUDA_SET_H_

#include <memory>

#include "absl/status/statusor.h"
#include "kernels/sets/operator.h"
#include "kernels/sets/precision.h"

namespace vaestream::cuda {

// The `cuda` set: cuDNN's convolutions and cuBLAS's matrix products between the kernels of
// launch.h. `device` is a CudaDevice.
absl::StatusOr<std::unique_ptr<OperatorSet>> OpenSet(const std::shared_ptr<Device>& device,
                                                     Precision precision);

}  // namespace vaestream::cuda

#endif  // VAESTREAM_KERNELS_SETS_CUDA_CUDA_SET_H_
