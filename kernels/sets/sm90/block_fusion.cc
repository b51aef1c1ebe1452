#include "kernels/sets/sm90/block_fusion.h"

#include <algorithm>
#include <numeric>

#include "kernels/sets/sm90/linear_params.h"
#include "kernels/sets/sm90/neighborhood_params.h"

namespace vaestream::sm90 {
namespace {

// Takes a Fused's parts in order. Each method gives the part's number, or kAbsent if it is another.
class PartMatcher {
 public:
  explicit PartMatcher(const Fused& fused) : parts_(fused.parts) {}

  template <typename T, typename Suits = bool (*)(const T&)>
  int Take(const std::vector<int>& inputs, Suits suits = [](const T&) { return true; }) {
    const T* op = at_end() ? nullptr : std::get_if<T>(&parts_[next_].op);
    const bool matches = op != nullptr && parts_[next_].inputs == inputs && suits(*op) &&
                         parts_[next_].form == Form::kPlain &&
                         parts_[next_].stored == (next_ + 1 == std::ssize(parts_));
    return matches ? next_++ : kAbsent;
  }

  int Outside() { return Take<Input>({}); }

  // With `in` channels, and a multiple of `out` filters. 0 stands for any number.
  int Linear(int input, int in, int out) {
    return Take<Conv>({input}, [=](const Conv& conv) {
      return conv.window == Window{} && (in == 0 || conv.in_channels == in) &&
             conv.out_channels % out == 0;
    });
  }

  bool at_end() const { return next_ == std::ssize(parts_); }

 private:
  std::span<const Fused::Part> parts_;
  int next_ = 0;
};

bool HasKernel(const NeighborhoodAttention& attention) {
  return attention.head_size == kNeighborhoodHead && attention.window.space_taps() == kBoxSide;
}

std::optional<BlockFusion> ParseAttention(PartMatcher parts) {
  const std::vector<int> inputs = {parts.Outside(), parts.Outside()};
  const BlockFusion found = {.attention = parts.Take<NeighborhoodAttention>(inputs, HasKernel)};
  return parts.at_end() && found.attention != kAbsent ? std::optional(found) : std::nullopt;
}

std::optional<BlockFusion> ParseProjection(PartMatcher parts) {
  BlockFusion found;
  const int x = parts.Outside();
  found.norm = parts.Take<Norm>({x});
  found.projection = parts.Linear(std::max(x, found.norm), kLinearWidth, kLinearWidth);
  found.rope = parts.Take<QkNormRope>({found.projection}, [](const QkNormRope& rope) {
    return rope.head_size == kRotatedHead && rope.rotated == kLinearWidth;
  });
  found.attention = parts.Take<NeighborhoodAttention>({parts.Outside(), found.rope}, HasKernel);
  return parts.at_end() && found.rope != kAbsent ? std::optional(found) : std::nullopt;
}

// Every layer that is added to the stream has its width, or the sum would not be valid.
std::optional<BlockFusion> ParseFeedForward(PartMatcher parts) {
  BlockFusion found;
  found.first = parts.Linear(parts.Outside(), kLinearWidth, kLinearWidth);
  const int x = parts.Take<Add>({found.first, parts.Outside()});
  found.norm = parts.Take<Norm>({x});
  found.hidden = parts.Linear(found.norm, kLinearWidth, 2 * kHiddenChunk);
  found.last = parts.Linear(parts.Take<SwiGlu>({found.hidden}), 0, kLinearWidth);
  const int y = parts.Take<Add>({found.last, x});
  if (y == kAbsent) return std::nullopt;
  if (parts.at_end()) return found;
  found.context = parts.Linear(parts.Outside(), kLinearWidth, kLinearWidth);
  const bool adds = parts.Take<Add>({found.context, y}) != kAbsent;
  return adds && parts.at_end() ? std::optional(found) : std::nullopt;
}

}  // namespace

std::optional<BlockFusion> BlockFusion::Parse(const Fused& fused) {
  for (const auto parse : {ParseAttention, ParseProjection, ParseFeedForward}) {
    if (const std::optional<BlockFusion> found = parse(PartMatcher(fused))) return found;
  }
  return std::nullopt;
}

std::vector<NodeId> MatchBlock(const OperatorSet& set, const Graph& graph, NodeId first) {
  constexpr int kLongest = 9;
  std::vector<NodeId> nodes(std::min(kLongest, graph.size() - first));
  std::iota(nodes.begin(), nodes.end(), first);
  for (; !nodes.empty(); nodes.pop_back()) {
    const Fused fused = Extract(graph, nodes).fused;
    if (BlockFusion::Parse(fused) && set.CanRun(fused).ok()) break;
  }
  return nodes;
}

}  // namespace vaestream::sm90
