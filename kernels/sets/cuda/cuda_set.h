#ifndef VAESTREAM_KERNELS_SETS_CUDA_CUDA_SET_H_
#define VAESTREAM_KERNELS_SETS_CUDA_CUDA_SET_H_

#include <memory>

#include "absl/status/statusor.h"
#include "kernels/sets/cuda/cuda_device.h"
#include "kernels/sets/operator.h"

namespace vaestream::cuda {

// The `cuda` set, for compute capability 8.0 and later: cuDNN's convolutions and cuBLAS's matrix
// products between the kernels of launch.h.
absl::StatusOr<std::unique_ptr<OperatorSet>> OpenCudaSet(const std::shared_ptr<CudaDevice>& device,
                                                         DType dtype);

}  // namespace vaestream::cuda

#endif  // VAESTREAM_KERNELS_SETS_CUDA_CUDA_SET_H_
