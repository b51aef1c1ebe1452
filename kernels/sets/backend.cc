#include "kernels/sets/backend.h"

#include <algorithm>
#include <utility>

#include "absl/log/log.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "kernels/selfcheck/test_bed.h"
#include "kernels/sets/cpu/cpu_set.h"
#include "kernels/sets/gpu.h"

namespace vaestream {
namespace {

absl::Status SelfCheck(OperatorSet& set, const OpSpec& spec) {
  OpCase test = {.spec = spec, .shape = {2, {5, 9}}, .sampled_pixels = 4};
  if (const int tile = std::max(TileFrames(spec.in_form), TileFrames(spec.out_form)); tile > 0) {
    // A clip's first frame takes another path.
    test.shape.frames = 1;
    RETURN_IF_ERROR(CheckOperator(set, test));
    test.shape.frames = tile;
  }
  RETURN_IF_ERROR(CheckOperator(set, test));
  if (spec.kind != OpKind::kConv || spec.in_form != Form::kPlain ||
      (spec.history() == 0 && spec.upsample == 1)) {
    return absl::OkStatus();
  }
  // Once more for the movement of data alone, which must be exact.
  test.copy_filter = test.spec.raw = true;
  test.spec.residual = test.spec.pixels = false;
  test.spec.norm = Norm::kNone;
  test.spec.out_form = Form::kPlain;
  test.spec.patch = 1;
  test.absent_history = spec.history() / 2;
  return set.CanUse(test.spec).ok() ? CheckOperator(set, test) : absl::OkStatus();
}

}  // namespace

absl::StatusOr<Resolution> ResolveHere(OperatorRequest request) {
  return Resolve(request.set == SetId::kCpu ? absl::CancelledError("not probed") : ProbeGpu(),
                 request);
}

absl::StatusOr<std::vector<std::unique_ptr<OperatorSet>>> OpenSets(OperatorRequest request) {
  ASSIGN_OR_RETURN(Resolution resolution, ResolveHere(request));
  LOG(INFO) << "Trying the " << Name(resolution.sets.front())
            << " operators: " << resolution.reason;
  const bool with_cpu = std::erase(resolution.sets, SetId::kCpu) > 0;
  std::vector<std::unique_ptr<OperatorSet>> sets;
  if (!resolution.sets.empty()) {
    ASSIGN_OR_RETURN(sets, OpenGpuSets(resolution.sets, resolution.gpu_precision));
  }
  if (with_cpu) sets.push_back(OpenCpuSet());
  return sets;
}

absl::StatusOr<std::unique_ptr<Backend>> Backend::Create(OperatorRequest request,
                                                         std::span<const OpSpec> specs) {
  ASSIGN_OR_RETURN(auto sets, OpenSets(request));
  return FromSets(std::move(sets), specs, request.set.has_value());
}

absl::StatusOr<std::unique_ptr<Backend>> Backend::FromSets(
    std::vector<std::unique_ptr<OperatorSet>> sets, std::span<const OpSpec> specs, bool forced) {
  std::unique_ptr<Backend> backend(new Backend);
  absl::Status status = absl::InvalidArgumentError("no operator set was given");
  for (auto next = sets.begin(); next != sets.end();) {
    backend->chosen_.clear();
    backend->sets_.clear();
    const Device* device = &(*next)->device();
    while (next != sets.end() && &(*next)->device() == device) {
      backend->sets_.push_back(std::move(*next++));
    }
    status = absl::OkStatus();
    for (const OpSpec& spec : specs) {
      if (status.ok() && !backend->chosen_.contains(spec)) status = backend->Choose(spec, forced);
    }
    if (status.ok()) return backend;
    if (forced) break;
    LOG(ERROR) << "Giving up on " << device->name() << ": " << status.message();
  }
  return status;
}

absl::Status Backend::Choose(const OpSpec& spec, bool forced) {
  absl::Status status;
  for (const auto& set : sets_) {
    status = set->CanUse(spec);
    if (!status.ok()) continue;
    status = SelfCheck(*set, spec);
    if (status.ok()) {
      chosen_[spec] = set.get();
      LOG_IF(INFO, set != sets_.front())
          << Describe(spec) << " runs on the " << set->name() << " set";
      break;
    }
    status = absl::InternalError(absl::StrCat("the ", set->name(), " kernel for ", Describe(spec),
                                              " failed its self-check: ", status.message()));
    if (forced) break;
    LOG(ERROR) << status.message();
    ++fallbacks_;
  }
  return status;
}

}  // namespace vaestream
