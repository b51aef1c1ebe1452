#ifndef VAESTREAM_KERNELS_SETS_BACKEND_H_
#define VAESTREAM_KERNELS_SETS_BACKEND_H_

#include <map>
#include <memory>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "kernels/sets/operator.h"
#include "kernels/sets/resolver.h"

namespace vaestream {

using OperatorSets = std::vector<std::unique_ptr<OperatorSet>>;

// Resolves `request` for this machine.
absl::StatusOr<Resolution> ResolveHere(const OperatorRequest& request);

// The sets of `resolution`, best first, and not yet checked.
absl::StatusOr<OperatorSets> OpenSets(const Resolution& resolution);

// The sets of one device, and which of their kernels have passed the self-check.
class Backend {
 public:
  // Gives the backend of the first device among `sets` for which `suits` is OK. With `forced`, no
  // other device is tried, and a kernel that fails its self-check is an error.
  static absl::StatusOr<std::shared_ptr<Backend>> Choose(
      OperatorSets sets, bool forced, absl::FunctionRef<absl::Status(Backend&)> suits);

  // Of the best set.
  std::string_view name() const { return sets_.front()->name(); }
  DType dtype() const { return sets_.front()->dtype(); }
  Device& device() const { return sets_.front()->device(); }

  std::span<const std::unique_ptr<OperatorSet>> sets() const { return sets_; }

  // Whether `set` computes `fused` rightly. The self-check runs once for each pair, and a failure
  // is logged and counted.
  absl::StatusOr<bool> Passes(OperatorSet& set, const Fused& fused);

  // How many fusions failed the self-check, here or on a device that was given up.
  int fallbacks() const { return fallbacks_; }

 private:
  explicit Backend(bool forced) : forced_(forced) {}

  const bool forced_;
  OperatorSets sets_;
  std::map<std::pair<const OperatorSet*, Fused>, bool> verdicts_;
  int fallbacks_ = 0;
};

}  // namespace vaestream

#endif  // VAESTREAM_KERNELS_SETS_BACKEND_H_
