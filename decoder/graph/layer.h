#ifndef VAESTREAM_DECODER_GRAPH_LAYER_H_
#define VAESTREAM_DECODER_GRAPH_LAYER_H_

#include <string>
#include <vector>

#include "kernels/sets/fused.h"
#include "kernels/sets/operator.h"

namespace vaestream {

// Some nodes of a graph, and the set that computes them in one go.
struct Layer {
  std::string name;  // That of its first node.
  OperatorSet* set = nullptr;
  Fused fused;
  std::vector<NodeId> nodes;  // For each part of `fused`: its node, or the one that an input reads.
  Requirements requirements;

  NodeId first_input() const { return nodes.front(); }
  NodeId last_output() const { return nodes.back(); }
  bool reads_int8() const { return fused.parts.front().form == Form::kInt8; }

  // The frames and the size of a steady step, which may take several launches.
  LaunchShape StepShape(const Graph& graph, Extent latent) const {
    const ValueShape& shape = graph[first_input()].shape;
    return {shape.rate, latent.Scaled(shape.scale)};
  }

  // Of a steady step.
  double StepFlops(const Graph& graph, Extent latent) const {
    const auto [frames, extent] = StepShape(graph, latent);
    const int launch = fused.tile_frames() > 0 ? fused.tile_frames() : frames;
    return Flops(fused, {launch, extent}) * frames / launch;
  }
};

}  // namespace vaestream

#endif  // VAESTREAM_DECODER_GRAPH_LAYER_H_
