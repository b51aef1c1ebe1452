#include "decoder/graph/clock.h"

#include <algorithm>
#include <utility>

namespace vaestream {
namespace {

// How many results of `window` are settled once `frames` of its input exist.
int64_t Settled(const Window& window, int64_t frames) {
  // At the start of a clip, these two rules read further ahead than the window itself.
  int least = 0;
  if (window.time == Padding::kReflect) least = window.past + 1;
  if (window.time == Padding::kShift) least = window.time_taps();
  return frames < least ? 0 : std::max<int64_t>(0, frames - window.future);
}

int64_t Count(const Node& node, const std::vector<int64_t>& counts, int64_t steps) {
  if (node.inputs.empty()) return steps;
  const int64_t first = counts[node.inputs.front()];
  const int64_t last = counts[node.inputs.back()];
  if (const auto* drop = std::get_if<DropFrames>(&node.op)) {
    return std::max<int64_t>(0, first - drop->count);
  }
  if (const auto* prepend = std::get_if<PrependFrames>(&node.op)) {
    return first < prepend->count ? first : prepend->count + last;
  }
  if (Is<CutFrames>(node.op)) {
    return std::clamp<int64_t>(steps * node.shape.rate + node.shape.offset, 0, first);
  }
  int64_t least = Settled(WindowOf(node.op), first);
  for (const NodeId input : node.inputs) least = std::min(least, counts[input]);
  return least * TimeFactor(node.op);
}

// No window that begins this far into a value reads padding or a prepended frame.
int64_t StartLength(const Graph& graph) {
  int64_t taps = 0;
  int64_t prepended = 0;
  for (const Node& node : graph.nodes()) {
    taps = std::max<int64_t>({taps, WindowOf(node.op).time_taps(), node.shape.least_latents});
    if (const auto* prepend = std::get_if<PrependFrames>(&node.op)) prepended += prepend->count;
  }
  return taps + prepended + 1;
}

}  // namespace

Clock::Clock(Graph graph) : graph_(std::move(graph)) {
  const int64_t start = StartLength(graph_);
  while (std::ranges::min(CountsBefore({steady_step_})) < start) ++steady_step_;
  for (int latent = 0; latent <= steady_step_; ++latent) {
    lookahead_ = std::max(lookahead_, FlushSteps(latent + 1));
  }
}

std::vector<int64_t> Clock::CountsBefore(Position position) const {
  std::vector<int64_t> counts;
  counts.reserve(graph_.size());
  for (const Node& node : graph_.nodes()) counts.push_back(Count(node, counts, position.step));
  for (NodeId id = 0; position.length && id < graph_.size(); ++id) {
    counts[id] = std::min(counts[id], graph_[id].shape.frames(*position.length));
  }
  return counts;
}

int64_t Clock::StepOf(NodeId node, int64_t frame) const {
  // No frame is made before the latents reach it.
  const ValueShape& shape = graph_[node].shape;
  int64_t step = std::max<int64_t>(0, (frame - shape.offset) / shape.rate);
  while (CountsBefore({step + 1})[node] <= frame) ++step;
  return step;
}

Range Clock::FramesOf(Position position) const {
  return {CountsBefore(position).back(), CountsBefore(position.next()).back()};
}

int64_t Clock::LatentOf(int64_t frame) const {
  const ValueShape& shape = graph_.back().shape;
  return (frame - shape.offset) / shape.rate;
}

int Clock::FlushSteps(int64_t length) const {
  return length == 0 ? 0 : static_cast<int>(StepOf(FirstFrameOf(length) - 1) + 1 - length);
}

bool Clock::MovesInTiles(NodeId node, int tile_frames) const {
  const auto fits = [&](int64_t frames) { return frames == 0 || (frames - 1) % tile_frames == 0; };
  for (int step = 1; step <= steady_step_ + 1; ++step) {
    if (!fits(CountsBefore({step})[node]) || !fits(graph_[node].shape.frames(step))) return false;
  }
  return true;
}

}  // namespace vaestream
