#include <cuda_runtime_api.h>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "kernels/sets/cuda/cuda_device.h"
#include "kernels/sets/cuda/cuda_set.h"
#include "kernels/sets/cuda/libraries.h"
#include "kernels/sets/gpu.h"
#include "kernels/sets/sm90/sm90_set.h"

namespace vaestream {

absl::StatusOr<GpuFacts> ProbeGpu() {
  int driver = 0;
  if (cudaDriverGetVersion(&driver) != cudaSuccess || driver == 0) {
    return absl::NotFoundError("no NVIDIA driver is installed");
  }
  cudaDeviceProp properties{};
  if (const cudaError_t error = cudaGetDeviceProperties(&properties, 0); error != cudaSuccess) {
    return absl::NotFoundError(absl::StrCat("no GPU can be used: ", cudaGetErrorString(error)));
  }
  RETURN_IF_ERROR(cuda::LoadLibraries());
  return GpuFacts{properties.name, properties.major, properties.minor};
}

absl::StatusOr<std::vector<std::unique_ptr<OperatorSet>>> OpenGpuSets(std::span<const SetId> ids,
                                                                      DType dtype) {
  ASSIGN_OR_RETURN(const std::shared_ptr<cuda::CudaDevice> device, cuda::CudaDevice::Open());
  std::vector<std::unique_ptr<OperatorSet>> sets;
  for (const SetId id : ids) {
    ASSIGN_OR_RETURN(sets.emplace_back(), id == SetId::kSm90 ? sm90::OpenSm90Set(device, dtype)
                                                             : cuda::OpenCudaSet(device, dtype));
  }
  return sets;
}

}  // namespace vaestream
