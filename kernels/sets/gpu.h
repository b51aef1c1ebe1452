// The door to the GPU code. gpu_cuda.cc implements it, or gpu_absent.cc in a CPU-only build.
#ifndef VAESTREAM_KERNELS_SETS_GPU_H_
#define VAESTREAM_KERNELS_SETS_GPU_H_

#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/sets/operator.h"
#include "kernels/sets/resolver.h"

namespace vaestream {

// The first visible GPU, or why there is none that can be used.
absl::StatusOr<GpuFacts> ProbeGpu();

// The sets `ids`, sharing that GPU.
absl::StatusOr<std::vector<std::unique_ptr<OperatorSet>>> OpenGpuSets(std::span<const SetId> ids,
                                                                      DType dtype);

}  // namespace vaestream

#endif  // VAESTREAM_KERNELS_SETS_GPU_H_
