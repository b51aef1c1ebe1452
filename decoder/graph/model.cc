#include "decoder/graph/model.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "absl/status/status_macros.h"
#include "decoder/families/wan/synthetic.h"
#include "decoder/families/wan/wan_graph.h"

namespace vaestream {
namespace {

// Walks back from the pixels, counting for each value how many frames before a latent's own it
// must supply.
void SetReach(Model& model) {
  std::vector<int> earlier_frames(model.values);
  for (Layer& layer : std::views::reverse(model.layers)) {
    int needed = 0;
    for (const ValueId output : {layer.raw, layer.normed}) {
      if (output != kNoValue) needed = std::max(needed, earlier_frames[output]);
    }
    layer.reach = CeilDiv(needed, layer.frames * layer.spec.time_split);
    const auto require = [&](ValueId value, int frames) {
      if (value != kNoValue) earlier_frames[value] = std::max(earlier_frames[value], frames);
    };
    require(layer.residual, needed);
    // Through rounding, each frame of a Winograd tile depends on all of the tile's input.
    if (TileFrames(layer.spec.in_form) > 0) needed = RoundUp(needed, layer.frames);
    require(layer.input, CeilDiv(needed, layer.spec.time_split) + layer.spec.time_taps - 1);
  }
  model.info.history_latents = earlier_frames[kLatentValue];
}

}  // namespace

std::vector<OpSpec> Model::Specs() const {
  std::vector<OpSpec> specs;
  specs.reserve(layers.size());
  for (const Layer& layer : layers) specs.push_back(layer.spec);
  return specs;
}

void Model::ChooseForms(const FormRule& rule) {
  for (Layer& reader : layers) {
    const auto maker = std::ranges::find(layers, reader.input, &Layer::normed);
    if (maker == layers.end()) continue;
    maker->spec.out_form = reader.spec.in_form = rule.For(reader.spec, reader.frames);
  }
  SetReach(*this);
}

absl::StatusOr<Model> BuildModel(Checkpoint checkpoint) {
  std::string digest = Digest(checkpoint);
  ASSIGN_OR_RETURN(Model model, BuildWanGraph(std::move(checkpoint)));
  model.info.digest = std::move(digest);
  SetReach(model);
  return model;
}

absl::StatusOr<Model> LoadModel(const std::string& source) {
  if (source == "synthetic:wan2.1") return BuildModel(SyntheticWan21());
  if (source == "synthetic:wan2.2") return BuildModel(SyntheticWan22());
  ASSIGN_OR_RETURN(Checkpoint checkpoint, ReadCheckpoint(source));
  const CheckpointOrigin origin = checkpoint.origin;
  absl::StatusOr<Model> model = BuildModel(std::move(checkpoint));
  RETURN_IF_ERROR(origin.Respell(model.status())).SetPrepend() << source << ": ";
  model->info.origin = origin.Describe();
  return model;
}

}  // namespace vaestream
