// A piece of a graph that one set computes in one go.
#ifndef VAESTREAM_KERNELS_SETS_FUSED_H_
#define VAESTREAM_KERNELS_SETS_FUSED_H_

#include <compare>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "kernels/forms/form.h"
#include "kernels/ops/graph.h"

namespace vaestream {

// It has no names or weights, so layers that are alike compare equal. It knows nothing of a clip
// either: a launch gives each input as a run of frames, with its window's padding already there.
struct Fused {
  struct Part {
    Op op;                     // An Input for each value that is read from outside.
    std::vector<int> inputs;   // Earlier parts.
    bool stored = false;       // Its result is an output.
    Form form = Form::kPlain;  // Of an input or an output.
    auto operator<=>(const Part&) const = default;
  };

  std::vector<Part> parts;

  // The parts that are inputs, and those that are stored, in the order of a Job's.
  std::vector<int> inputs() const;
  std::vector<int> outputs() const;
  // Of each part, relative to the first input.
  std::vector<ValueShape> shapes() const;
  // Of the operator with taps in time that the input `part` leads to. Empty if there is none.
  Window window(int part) const;
  // The frames of every output for each frame of a launch.
  int time_factor() const;
  // The frames of a Winograd tile, if an input or an output is in tiles, and otherwise 0.
  int tile_frames() const;
  // The pages of the input `part` that a launch of `frames` reads.
  int InputPages(int part, int frames) const;

  auto operator<=>(const Fused&) const = default;
};

// The frames of one launch, before any shuffle in time, and the size of its first input.
struct LaunchShape {
  int frames = 1;
  Extent extent;
  auto operator<=>(const LaunchShape&) const = default;
};

// Such as "conv3x3x3:F4 96>96 +residual raw norm_silu:F4", where "raw" marks a stored sum.
std::string Describe(const Fused& fused);

// INVALID_ARGUMENT if the parts do not fit together, or do not all move through time in step.
absl::Status Validate(const Fused& fused);

// Operations of the algorithm that the forms imply, counting a multiply-add as two.
double Flops(const Fused& fused, LaunchShape shape);

struct Excerpt {
  Fused fused;
  std::vector<NodeId> nodes;  // For each part: its node, or the one that an input reads.
};

// Copies `nodes`, which are in order, out of `graph`. A result is stored if another node reads it
// or none does. All forms are plain.
Excerpt Extract(const Graph& graph, std::span<const NodeId> nodes);

}  // namespace vaestream

#endif  // VAESTREAM_KERNELS_SETS_FUSED_H_
