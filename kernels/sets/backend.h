#ifndef VAESTREAM_KERNELS_SETS_BACKEND_H_
#define VAESTREAM_KERNELS_SETS_BACKEND_H_

#include <map>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/sets/operator.h"
#include "kernels/sets/resolver.h"

namespace vaestream {

// Resolves `request` for this machine's GPU, if it has one.
absl::StatusOr<Resolution> ResolveHere(OperatorRequest request);

// The resolved sets of this machine, best first, and not yet checked.
absl::StatusOr<std::vector<std::unique_ptr<OperatorSet>>> OpenSets(OperatorRequest request);

// One device, and for each spec that a model needs, a set whose kernel has passed the self-check.
class Backend {
 public:
  static absl::StatusOr<std::unique_ptr<Backend>> Create(OperatorRequest request,
                                                         std::span<const OpSpec> specs);

  // Gives each spec to the first of `sets` that takes it and passes. A failure is logged and
  // counted, and the next set is tried; if that set is on another device, every spec moves there.
  // With `forced`, a failure is an error.
  static absl::StatusOr<std::unique_ptr<Backend>> FromSets(
      std::vector<std::unique_ptr<OperatorSet>> sets, std::span<const OpSpec> specs, bool forced);

  // Of the best set on the chosen device.
  std::string_view name() const { return sets_.front()->name(); }
  DType dtype() const { return sets_.front()->dtype(); }
  Device& device() const { return sets_.front()->device(); }

  // `spec` must be one of those given at creation.
  OperatorSet& SetFor(const OpSpec& spec) const { return *chosen_.at(spec); }

  // How many kernels failed the self-check.
  int fallbacks() const { return fallbacks_; }

 private:
  Backend() = default;

  absl::Status Choose(const OpSpec& spec, bool forced);

  std::vector<std::unique_ptr<OperatorSet>> sets_;
  std::map<OpSpec, OperatorSet*> chosen_;
  int fallbacks_ = 0;
};

}  // namespace vaestream

#endif  // VAESTREAM_KERNELS_SETS_BACKEND_H_
