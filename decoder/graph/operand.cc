#include "decoder/graph/operand.h"

#include <algorithm>
#include <optional>

namespace vaestream {
namespace {

// Adds the segments of `frames` of an operand, which are those frames plus `shift` of node `id`.
void Trace(const Graph& graph, NodeId id, Range frames, int64_t shift,
           std::vector<Operand::Segment>& segments) {
  if (frames.size() <= 0) return;
  const Node& node = graph[id];
  if (const auto* drop = std::get_if<DropFrames>(&node.op)) {
    Trace(graph, node.inputs[0], frames, shift + drop->count, segments);
  } else if (const auto* prepend = std::get_if<PrependFrames>(&node.op)) {
    const int64_t seam = std::clamp(prepend->count - shift, frames.begin, frames.end);
    Trace(graph, node.inputs[0], {frames.begin, seam}, shift, segments);
    Trace(graph, node.inputs[1], {seam, frames.end}, shift - prepend->count, segments);
  } else if (!Computes(node.op) && !Is<Input>(node.op)) {  // It changes only the end of the clip.
    Trace(graph, node.inputs[0], frames, shift, segments);
  } else {
    segments.push_back({id, frames, shift});
  }
}

}  // namespace

Operand::Operand(const Graph& graph, const Layer& layer, int part)
    : shape_(graph[layer.nodes[part]].shape),
      window_(layer.fused.window(part)),
      any_order_(Is<NeighborhoodAttention>(layer.fused.parts.back().op)),
      form_(layer.fused.parts[part].form) {
  constexpr int64_t kEndless = INT64_MAX / 2;
  Trace(graph, layer.nodes[part], {0, kEndless}, 0, segments_);
  const Node& node = graph[layer.nodes[part]];
  if (Is<RepeatLastFrame>(node.op)) unrepeated_ = graph[node.inputs[0]].shape;
}

PageId Operand::Page(int64_t index) const {
  const auto holds = [&](const Segment& segment) { return index < segment.frames.end; };
  const Segment& segment = *std::ranges::find_if(segments_, holds);
  return {segment.value, index + segment.shift};
}

int64_t Operand::OldestFrame(int64_t frame, int64_t least_length) const {
  int64_t oldest = frame - window_.past;
  // At the end of a clip, these two rules read further back than the window itself.
  const int64_t least_total = std::max(shape_.frames(least_length), frame + 1);
  if (window_.time == Padding::kReflect)
    oldest = std::min(oldest, least_total - 1 - window_.future);
  if (window_.time == Padding::kShift) oldest = std::min(oldest, least_total - window_.time_taps());
  const int64_t own = unrepeated_.value_or(shape_).frames(least_length);
  if (own < shape_.frames(least_length)) oldest = std::min(oldest, own - 1);
  return std::max<int64_t>(oldest, 0);
}

int64_t Operand::OldestPage(int64_t frame, int64_t least_length) const {
  return TileFrames(form_) > 0 ? PagesBefore(form_, frame) : OldestFrame(frame, least_length);
}

// Whether the window of `frame` is that of the frame before.
bool Operand::Stands(int64_t frame, int64_t length) const {
  const auto start = [&](int64_t at) { return window_.SourceFrame(at, 0, shape_.frames(length)); };
  return window_.time == Padding::kShift && window_.time_taps() > 1 &&
         start(frame) == start(frame - 1);
}

int Operand::SlidingFrames(int64_t first, int frames, int64_t length) const {
  int sliding = 1;
  while (sliding < frames && (any_order_ || !Stands(first + sliding, length))) ++sliding;
  return sliding;
}

PageIds Operand::Reads(int64_t first, int frames, int64_t length) const {
  PageIds pages;
  if (TileFrames(form_) > 0) {
    for (int i = 0; i < PagesFor(form_, frames); ++i) {
      pages.push_back(Page(PagesBefore(form_, first) + i));
    }
    return pages;
  }
  const int64_t last = unrepeated_.value_or(shape_).frames(length) - 1;
  const auto page = [&](int64_t frame, int tap) {
    const std::optional<int64_t> source = window_.SourceFrame(frame, tap, shape_.frames(length));
    return source ? Page(std::min(*source, last)) : PageId{};
  };
  // Every tap of the first frame, and then the last tap of each later one. A window that stands
  // gets its oldest page again, which rotates it. The first is rotated back by as much beforehand,
  // so that it is in order when it begins to move.
  const int taps = window_.time_taps();
  int standing = 0;
  while (standing + 1 < frames && Stands(first + standing + 1, length)) ++standing;
  for (int i = 0; i < taps; ++i) pages.push_back(page(first, (i + standing * (taps - 1)) % taps));
  for (int i = 1; i < frames; ++i) {
    pages.push_back(Stands(first + i, length) ? PageId(pages[i - 1]) : page(first + i, taps - 1));
  }
  return pages;
}

int64_t PagesBefore(Form form, int64_t frames) {
  const int tile = TileFrames(form);
  if (tile == 0 || frames == 0) return frames;
  return 1 + (frames - 1) / tile * PagesFor(form, tile);
}

}  // namespace vaestream
