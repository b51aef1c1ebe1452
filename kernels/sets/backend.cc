#include "kernels/sets/backend.h"

#include "absl/log/log.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "kernels/selfcheck/self_check.h"

namespace vaestream {

absl::StatusOr<Resolution> ResolveHere(const OperatorRequest& request) {
  return Resolve(request.set == kCpuSet ? absl::CancelledError("not probed") : ProbeGpu(), request);
}

absl::StatusOr<OperatorSets> OpenSets(const Resolution& resolution) {
  std::map<bool, std::shared_ptr<Device>> devices;
  OperatorSets sets;
  for (const auto& [entry, precision] : resolution.sets) {
    std::shared_ptr<Device>& device = devices[entry->on_gpu()];
    if (device == nullptr) {
      ASSIGN_OR_RETURN(device, OpenDevice(entry->on_gpu()));
    }
    ASSIGN_OR_RETURN(sets.emplace_back(), entry->open(device, precision));
  }
  return sets;
}

absl::StatusOr<std::shared_ptr<Backend>> Backend::Choose(
    OperatorSets sets, bool forced, absl::FunctionRef<absl::Status(Backend&)> suits) {
  std::shared_ptr<Backend> backend(new Backend(forced));
  absl::Status status = absl::InvalidArgumentError("no operator set was given");
  for (auto next = sets.begin(); next != sets.end();) {
    backend->verdicts_.clear();
    backend->sets_.clear();
    const Device* device = &(*next)->device();
    while (next != sets.end() && &(*next)->device() == device) {
      backend->sets_.push_back(std::move(*next++));
    }
    status = suits(*backend);
    if (status.ok()) return backend;
    if (forced) break;
    LOG(ERROR) << "Giving up on " << device->name() << ": " << status.message();
  }
  return status;
}

absl::StatusOr<bool> Backend::Passes(OperatorSet& set, const Fused& fused) {
  if (const auto known = verdicts_.find({&set, fused}); known != verdicts_.end()) {
    return known->second;
  }
  const absl::Status status = SelfCheck(set, fused);
  if (status.ok()) {
    LOG_IF(INFO, &set != sets_.front().get())
        << Describe(fused) << " runs on the " << set.name() << " set";
  } else {
    const std::string message = absl::StrCat("the ", set.name(), " kernel for ", Describe(fused),
                                             " failed its self-check: ", status.message());
    if (forced_) return absl::InternalError(message);
    LOG(ERROR) << message;
    ++fallbacks_;
  }
  return verdicts_[{&set, fused}] = status.ok();
}

}  // namespace vaestream
