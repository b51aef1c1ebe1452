#ifndef VAESTREAM_DECODER_GRAPH_CLOCK_H_
#define VAESTREAM_DECODER_GRAPH_CLOCK_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "kernels/ops/graph.h"

namespace vaestream {

// The frames from `begin` up to, but not including, `end`.
struct Range {
  int64_t begin = 0;
  int64_t end = 0;

  int64_t size() const { return end - begin; }
  auto operator<=>(const Range&) const = default;
};

// A point in a clip. Step k takes latent k. Once the clip has ended, further steps take no latent
// and flush the frames that lag.
struct Position {
  int64_t step = 0;
  std::optional<int64_t> length;  // The clip's latents. Needed only from the flush on.

  bool flushing() const { return length && step >= *length; }
  Position next() const { return {step + 1, length}; }
};

// Says in which step each frame of a graph is made: the first in which all that it reads exists,
// however the clip goes on. The flush keeps the same pace, as if latents still came, so that no
// step needs more time or memory than a steady one. Nothing here depends on how the graph is fused.
class Clock {
 public:
  // `graph` has passed ValidateDecoder.
  explicit Clock(Graph graph);

  const Graph& graph() const { return graph_; }

  // For each node, how many of its frames the steps before `position` have made.
  std::vector<int64_t> CountsBefore(Position position) const;
  // The step that makes a frame of `node`.
  int64_t StepOf(NodeId node, int64_t frame) const;

  // These are of the finished frames.
  Range FramesOf(Position position) const;
  int64_t StepOf(int64_t frame) const { return StepOf(graph_.size() - 1, frame); }
  int64_t FirstFrameOf(int64_t latent) const { return graph_.back().shape.frames(latent); }
  int64_t LatentOf(int64_t frame) const;

  // How many steps follow the last latent of a clip.
  int FlushSteps(int64_t length) const;
  // The most steps by which a frame comes after the latent that it belongs to.
  int lookahead() const { return lookahead_; }
  // From this step on, each does what the one before did, further along the clip.
  int steady_step() const { return steady_step_; }

  // Whether `node` always has no frames, or one and then a whole number of tiles.
  bool MovesInTiles(NodeId node, int tile_frames) const;

 private:
  Graph graph_;
  int steady_step_ = 0;
  int lookahead_ = 0;
};

}  // namespace vaestream

#endif  // VAESTREAM_DECODER_GRAPH_CLOCK_H_
