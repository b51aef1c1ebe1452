// Every operator set, and what it needs of a machine. docs/adding-a-gpu.md says how to add one.
#ifndef VAESTREAM_KERNELS_SETS_REGISTRY_H_
#define VAESTREAM_KERNELS_SETS_REGISTRY_H_

#include <compare>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/sets/operator.h"
#include "kernels/sets/precision.h"

namespace vaestream {

struct ComputeCapability {
  int major = 0;
  int minor = 0;
  auto operator<=>(const ComputeCapability&) const = default;
};

struct GpuFacts {
  std::string name;
  ComputeCapability capability;
};

struct SetEntry {
  using Opener = absl::StatusOr<std::unique_ptr<OperatorSet>> (*)(
      const std::shared_ptr<Device>& device, Precision precision);

  std::string_view name;
  std::optional<ComputeCapability> least;  // Unset for the CPU.
  std::optional<ComputeCapability> most;   // Unset if it runs on every later GPU.
  std::vector<Precision> precisions;
  Opener open = nullptr;  // Null in a build that lacks the set.

  bool on_gpu() const { return least.has_value(); }
};

inline constexpr std::string_view kCpuSet = "cpu";

// Best first. A later set on the same device runs what an earlier one declines.
std::span<const SetEntry> RegisteredSets();

// The first visible GPU, or why there is none that can be used.
absl::StatusOr<GpuFacts> ProbeGpu();

// That GPU, or the CPU. Without `pooled`, a GPU acts as one that has no memory pools.
absl::StatusOr<std::shared_ptr<Device>> OpenDevice(bool gpu, bool pooled = true);

}  // namespace vaestream

#endif  // VAESTREAM_KERNELS_SETS_REGISTRY_H_
