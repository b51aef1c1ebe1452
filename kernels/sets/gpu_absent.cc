#include "kernels/sets/gpu.h"

namespace vaestream {

absl::StatusOr<GpuFacts> ProbeGpu() {
  return absl::NotFoundError("this build has no CUDA support");
}

absl::StatusOr<std::vector<std::unique_ptr<OperatorSet>>> OpenGpuSets(
    std::span<const SetId> /*ids*/, DType /*dtype*/) {
  return ProbeGpu().status();
}

}  // namespace vaestream
