#include "kernels/sets/registry.h"

#include "absl/base/no_destructor.h"
#include "kernels/sets/cpu/cpu_device.h"
#include "kernels/sets/cpu/cpu_set.h"

#ifdef VAESTREAM_HAS_CUDA
#include "kernels/sets/cuda/cuda_device.h"
#include "kernels/sets/cuda/cuda_set.h"
#include "kernels/sets/cuda/libraries.h"
#include "kernels/sets/sm90/sm90_set.h"
#define VAESTREAM_IF_CUDA(opener) opener
#else
#define VAESTREAM_IF_CUDA(opener) nullptr
#endif

namespace vaestream {

std::span<const SetEntry> RegisteredSets() {
  using enum Precision;
  static const absl::NoDestructor<std::vector<SetEntry>> kSets({
      // Hopper's own instructions exist on no later GPU.
      {"sm90", {{9, 0}}, {{9, 0}}, {kFp16, kBf16, kInt8}, VAESTREAM_IF_CUDA(sm90::OpenSet)},
      {"cuda", {{8, 0}}, {}, {kFp16, kBf16, kFp32}, VAESTREAM_IF_CUDA(cuda::OpenSet)},
      {kCpuSet, {}, {}, {kFp32, kInt8}, cpu::OpenSet},
  });
  return *kSets;
}

absl::StatusOr<GpuFacts> ProbeGpu() {
#ifdef VAESTREAM_HAS_CUDA
  const absl::StatusOr<cudaDeviceProp> gpu = cuda::FindGpu();
  if (!gpu.ok()) return gpu.status();
  if (const absl::Status status = cuda::LoadLibraries(); !status.ok()) return status;
  return GpuFacts{gpu->name, {gpu->major, gpu->minor}};
#else
  return absl::NotFoundError("this build has no CUDA support");
#endif
}

absl::StatusOr<std::shared_ptr<Device>> OpenDevice(bool gpu, [[maybe_unused]] bool pooled) {
  if (!gpu) return OpenCpuDevice();
#ifdef VAESTREAM_HAS_CUDA
  return cuda::CudaDevice::Open(pooled);
#else
  return ProbeGpu().status();
#endif
}

}  // namespace vaestream
