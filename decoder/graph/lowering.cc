#include "decoder/graph/lowering.h"

#include <algorithm>
#include <set>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "kernels/sets/conv_fusion.h"

namespace vaestream {
namespace {

using Sets = std::span<const std::unique_ptr<OperatorSet>>;
// The sets that may not begin a layer at a node.
using Bans = std::set<std::pair<const OperatorSet*, NodeId>>;

NodeId FirstComputed(const Layer& layer) {
  const auto& parts = layer.fused.parts;
  const auto computes = [](const Fused::Part& part) { return Computes(part.op); };
  return layer.nodes[std::ranges::find_if(parts, computes) - parts.begin()];
}

absl::StatusOr<std::vector<Layer>> MatchAll(const Graph& graph, Sets sets, const Bans& bans) {
  std::vector<Layer> layers;
  std::vector<bool> taken(graph.size());
  for (NodeId first = 0; first < graph.size(); ++first) {
    if (!Computes(graph[first].op)) continue;
    for (auto set = sets.begin(); set != sets.end() && !taken[first]; ++set) {
      if (bans.contains({set->get(), first})) continue;
      const std::vector<NodeId> nodes = (*set)->Match(graph, first);
      if (nodes.empty() || std::ranges::any_of(nodes, [&](NodeId id) { return taken[id]; }))
        continue;
      for (const NodeId id : nodes) taken[id] = true;
      Excerpt excerpt = Extract(graph, nodes);
      layers.push_back(
          {graph[first].name, set->get(), std::move(excerpt.fused), std::move(excerpt.nodes)});
    }
    if (taken[first]) continue;
    return absl::UnimplementedError(absl::StrCat("no operator set has a working kernel for ",
                                                 graph[first].name, " (", Describe(graph[first].op),
                                                 ")"));
  }
  return layers;
}

// Winograd's kernels take a clip's first frame alone, with zeros before it, and then whole tiles.
bool TimeSuits(const Clock& clock, const Layer& reader, Form form) {
  const int tile = TileFrames(form);
  if (tile == 0) return true;
  const Window window = reader.fused.window(0);
  return window.future == 0 && window.time == Padding::kZeros &&
         clock.MovesInTiles(reader.first_input(), tile) &&
         clock.MovesInTiles(reader.last_output(), tile);
}

// A value takes its reader's form if it has no other reader, and its maker can write that form.
void ChooseForms(const Clock& clock, std::vector<Layer>& layers) {
  for (Layer& reader : layers) {
    const Node& value = clock.graph()[reader.first_input()];
    const auto maker = std::ranges::find(layers, reader.first_input(), &Layer::last_output);
    if (maker == layers.end() || value.readers.size() > 1) continue;
    const Form form = reader.set->PreferredForm(reader.fused, value.shape.rate);
    Fused reading = reader.fused;
    Fused making = maker->fused;
    reading.parts.front().form = making.parts.back().form = form;
    if (reader.set->CanRun(reading).ok() && maker->set->CanRun(making).ok() &&
        TimeSuits(clock, reader, form)) {
      reader.fused = std::move(reading);
      maker->fused = std::move(making);
    }
  }
}

}  // namespace

int LongestTile(const Clock& clock, const Layer& reader) {
  const Node& value = clock.graph()[reader.first_input()];
  const std::optional<ConvFusion> fusion = ConvFusion::Parse(reader.fused);
  if (!fusion || !Computes(value.op) || value.readers.size() > 1) return 0;
  const Form form = TiledForm(*fusion, value.shape.rate);
  return TimeSuits(clock, reader, form) ? TileFrames(form) : 0;
}

absl::StatusOr<std::vector<Layer>> Lower(const Clock& clock, Sets sets,
                                         const LoweringOptions& options) {
  Bans bans;
  // A layer that moves to another set may change its neighbours' forms, so all are matched again.
  while (true) {
    ASSIGN_OR_RETURN(std::vector<Layer> layers, MatchAll(clock.graph(), sets, bans));
    if (options.forms) ChooseForms(clock, layers);
    const size_t banned = bans.size();
    for (Layer& layer : layers) {
      layer.requirements = layer.set->RequirementsOf(layer.fused);
      if (!options.passes) continue;
      ASSIGN_OR_RETURN(const bool passes, options.passes(*layer.set, layer.fused));
      if (!passes) bans.emplace(layer.set, FirstComputed(layer));
    }
    if (bans.size() == banned) return layers;
  }
}

}  // namespace vaestream
