#include "decoder/runtime/size_check.h"

#include <set>
#include <tuple>

#include "absl/status/status_macros.h"
#include "kernels/selfcheck/self_check.h"

namespace vaestream {

absl::Status CheckKernelsAt(const Schedule& schedule, Extent latent) {
  std::set<std::tuple<const OperatorSet*, Fused, int, Extent>> checked;
  for (int index = 0; index < std::ssize(schedule.layers()); ++index) {
    const Layer& layer = schedule.layers()[index];
    const int frames = *schedule.launch_frames(index).rbegin();
    const Extent extent = layer.StepShape(schedule.graph(), latent).extent;
    if (!checked.emplace(layer.set, layer.fused, frames, extent).second) continue;
    RETURN_IF_ERROR(SelfCheckAt(*layer.set, layer.fused, {frames, extent})).SetPrepend()
        << "the " << layer.set->name() << " kernel for " << layer.name
        << " failed its self-check: ";
  }
  return absl::OkStatus();
}

}  // namespace vaestream
