// Decides which operator sets to try, from facts about the machine. Touches no device.
#ifndef VAESTREAM_KERNELS_SETS_RESOLVER_H_
#define VAESTREAM_KERNELS_SETS_RESOLVER_H_

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/sets/registry.h"

namespace vaestream {

// What --operators and --precision ask for. Empty means "choose".
struct OperatorRequest {
  std::string set;
  std::optional<Precision> precision;
};

struct Resolution {
  struct Choice {
    const SetEntry* entry = nullptr;
    Precision precision = Precision::kFp32;
  };

  std::vector<Choice> sets;  // Best first.
  std::string reason;        // For the log.
};

// `gpu` is the GPU, or the reason why there is none. FAILED_PRECONDITION if the request cannot be
// met on this machine.
absl::StatusOr<Resolution> Resolve(const absl::StatusOr<GpuFacts>& gpu,
                                   const OperatorRequest& request,
                                   std::span<const SetEntry> registry = RegisteredSets());

}  // namespace vaestream

#endif  // VAESTREAM_KERNELS_SETS_RESOLVER_H_
