// What a step does, in terms of pages that the executor keeps under their ids.
#ifndef VAESTREAM_DECODER_GRAPH_PROGRAM_H_
#define VAESTREAM_DECODER_GRAPH_PROGRAM_H_

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "kernels/ops/graph.h"

namespace vaestream {

// A page holds one frame of a value, or one of Winograd's points.
struct PageId {
  static constexpr NodeId kZeros = -1;  // Stands for padding with zeros, and has no page.

  NodeId value = kZeros;
  // Counted from the start of the clip. Kept frames and scratch pages have negative ones.
  int64_t index = 0;

  auto operator<=>(const PageId&) const = default;
  template <typename H>
  friend H AbslHashValue(H state, const PageId& id) {
    return H::combine(std::move(state), id.value, id.index);
  }
};

using PageIds = absl::InlinedVector<PageId, 6>;

// One run of a layer. Its outputs and its scratch pages are taken before it.
struct Launch {
  // In place of a layer: the step's latent is copied to the one output.
  static constexpr int kLatent = -1;

  int layer = kLatent;
  int frames = 1;
  int64_t first_frame = 0;  // Of its outputs.
  // As in a Job.
  absl::InlinedVector<PageIds, 2> inputs;
  absl::InlinedVector<PageIds, 2> outputs;
  PageIds kept;
  PageIds scratch;
  // If set, the first output takes over the pages of this input, and needs no new ones.
  std::optional<int> in_place_input;
  // The pages that nothing reads after it, its scratch included.
  PageIds give_back;
};

// Ordered by layer.
using Program = std::vector<Launch>;

}  // namespace vaestream

#endif  // VAESTREAM_DECODER_GRAPH_PROGRAM_H_
