// Seeded decoders of every shape in time, for the schedule's tests.
#ifndef VAESTREAM_DECODER_GRAPH_RANDOM_GRAPH_H_
#define VAESTREAM_DECODER_GRAPH_RANDOM_GRAPH_H_

#include <random>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "kernels/ops/graph.h"

namespace vaestream {

class RandomGraph {
 public:
  // Seeds from this on give graphs with attention in time, and with a lengthened end.
  static constexpr int kFirstTransformer = 60;

  explicit RandomGraph(int seed)
      : random_(seed),
        causal_(seed % 3 == 0 && seed < kFirstTransformer),
        transformer_(seed >= kFirstTransformer) {}

  Graph Build() && {
    NodeId x = Append(Input{kWidth}, {});
    if (transformer_) x = Lengthened(x);
    for (int blocks = transformer_ ? Draw(0, 1) : Draw(2, 6); blocks > 0; --blocks) x = Block(x);
    x = Append(Shuffle::Nearest(kWidth, 2), {x});
    Append(Pixels{}, {Draw(0, 1) == 0 ? x : Convolve(x)});
    return std::move(graph_);
  }

 private:
  static constexpr int kWidth = 8;

  int Draw(int least, int most) { return least + static_cast<int>(random_() % (most - least + 1)); }

  NodeId Append(const Op& op, std::vector<NodeId> inputs) {
    return graph_.Append(absl::StrCat("node", graph_.size()), op, std::move(inputs)).value();
  }

  // Causal graphs keep to the one window that Winograd takes.
  NodeId Convolve(NodeId x) {
    const Window any = {Draw(0, 3), Draw(0, 2), 1, static_cast<Padding>(Draw(0, 3))};
    return Append(Conv{kWidth, kWidth, causal_ ? Window{.past = 2, .halo = 1} : any}, {x});
  }

  NodeId NormAndConvolve(NodeId x) { return Convolve(Append(Silu{}, {Append(Norm{}, {x})})); }

  // Adds any earlier value of the same shape, which may so get many readers.
  NodeId AddEarlier(NodeId x) {
    std::vector<NodeId> alike;
    for (NodeId id = 0; id <= x; ++id) {
      if (graph_[id].shape == graph_[x].shape) alike.push_back(id);
    }
    return Append(Add{}, {x, alike[Draw(0, static_cast<int>(alike.size()) - 1)]});
  }

  NodeId Attend(NodeId x) {
    const int reach = Draw(1, 2);
    const Window window = {reach, reach, 1, Padding::kShift, Padding::kShift};
    const NodeId q = Append(Conv{kWidth, 16}, {x}), kv = Append(Conv{kWidth, 32}, {x});
    const NodeId mixed = Append(NeighborhoodAttention{16, 16, window}, {kv, q});
    return Append(Add{}, {Append(Conv{16, kWidth}, {mixed}), x});
  }

  // Repeats the last latent through some blocks, and cuts those frames off again in two goes.
  NodeId Lengthened(NodeId latents) {
    const int count = Draw(0, 2), least = Draw(1, 3), factor = Draw(2, 3);
    NodeId x = Append(Conv{kWidth, kWidth}, {Append(RepeatLastFrame{count, least}, {latents})});
    x = Append(Shuffle{kWidth, kWidth, factor, 1, factor}, {Attend(x)});
    x = Attend(Append(DropFrames{factor - 1}, {x}));
    return Append(CutFrames{0, 1}, {Attend(Append(CutFrames{count * factor, least}, {x}))});
  }

  NodeId Block(NodeId x) {
    const int factor = causal_ ? 2 : Draw(2, 3);
    const Shuffle stretch = {kWidth, kWidth, factor, 1, factor};
    const bool room = graph_[x].shape.rate * factor <= 12;
    switch (Draw(room ? 0 : 2, 4)) {
      case 0:
        return Append(DropFrames{factor - 1}, {Append(stretch, {Convolve(x)})});
      case 1: {
        const NodeId rest = Append(stretch, {Convolve(Append(DropFrames{1}, {x}))});
        return Append(PrependFrames{1}, {x, rest});
      }
      case 2:
        return Append(Add{}, {NormAndConvolve(NormAndConvolve(x)), x});
      case 3:
        return AddEarlier(NormAndConvolve(x));
      default:
        return AddEarlier(x);
    }
  }

  std::mt19937 random_;
  const bool causal_;
  const bool transformer_;
  Graph graph_;
};

}  // namespace vaestream

#endif  // VAESTREAM_DECODER_GRAPH_RANDOM_GRAPH_H_
