#include "decoder/graph/plan.h"

#include <algorithm>

#include "absl/status/status_macros.h"

namespace vaestream {

PageNeeds CountPages(const Model& model, Extent latent, DType dtype) {
  PageNeeds needs;
  PageCounts live;
  for (const Layer& layer : model.layers) {
    const OpSpec& spec = layer.spec;
    const OpShape in = layer.InputShape(latent, /*first_latent=*/false);
    const OpShape out = OutputShape(spec, in);
    const size_t in_bytes = FrameBytes(in.extent, spec.in_channels, dtype, spec.in_form);
    const size_t out_bytes = FrameBytes(out.extent, spec.out_channels, dtype);
    const size_t normed_bytes = FrameBytes(out.extent, spec.out_channels, dtype, spec.out_form);
    if (spec.history() > 0) needs.cache[in_bytes] += spec.history();
    if (spec.kept() > 0) needs.cache[out_bytes] += spec.kept();
    // The raw output takes over the residual's pages.
    const int scratch = ScratchPages(spec, in.frames);
    live[out_bytes] += scratch + (spec.raw && !spec.residual ? out.frames : 0);
    if (spec.norm != Norm::kNone) live[normed_bytes] += PagesFor(spec.out_form, out.frames);
    for (const auto& [bytes, count] : live) {
      needs.working[bytes] = std::max(needs.working[bytes], count);
    }
    live[out_bytes] -= scratch + (spec.residual && !spec.raw ? out.frames : 0);
    // Input pages that stay as history displace as many older ones.
    if (layer.input != kLatentValue && !layer.only_looks()) {
      live[in_bytes] -= PagesFor(spec.in_form, in.frames);
    }
  }
  return needs;
}

std::vector<double> ReplayWork(const Model& model) {
  constexpr Extent kTypicalLatent = {60, 104};
  std::vector<double> work(model.info.history_latents + 1);
  for (const Layer& layer : model.layers) {
    const double flops =
        Flops(layer.spec, layer.InputShape(kTypicalLatent, /*first_latent=*/false));
    for (int distance = 0; distance <= layer.reach; ++distance) work[distance] += flops;
  }
  const double whole = work[0];
  for (double& share : work) share /= whole;
  return work;
}

absl::StatusOr<std::shared_ptr<const Plan>> MakePlan(
    const Model& model, std::span<const std::unique_ptr<Operator>> operators, Extent latent) {
  auto plan = std::make_shared<Plan>(Plan{.latent = latent});
  for (size_t i = 0; i < operators.size(); ++i) {
    const Layer& layer = model.layers[i];
    Plan::Kernels& kernels = plan->layers.emplace_back();
    for (const bool first : {true, false}) {
      if (first && layer.skips_first_latent()) continue;
      std::unique_ptr<BoundOperator>& bound = first ? kernels.first : kernels.steady;
      ASSIGN_OR_RETURN(bound, operators[i]->Bind(layer.InputShape(latent, first)));
      plan->workspace_bytes = std::max(plan->workspace_bytes, bound->workspace_bytes());
    }
  }
  return plan;
}

}  // namespace vaestream
