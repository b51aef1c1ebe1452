// Turns an unfused graph into layers, by asking the operator sets what they would run.
#ifndef VAESTREAM_DECODER_GRAPH_LOWERING_H_
#define VAESTREAM_DECODER_GRAPH_LOWERING_H_

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "decoder/graph/clock.h"
#include "decoder/graph/layer.h"

namespace vaestream {

struct LoweringOptions {
  bool forms = true;  // Whether values may be stored in the forms that their readers prefer.
  // If set, a layer that does not pass goes to the next set.
  std::function<absl::StatusOr<bool>(OperatorSet&, const Fused&)> passes;
};

// Gives each node to the first of `sets` that matches it. The layers are in an order in which they
// can run. UNIMPLEMENTED, with the node's name, if no set is left for one.
absl::StatusOr<std::vector<Layer>> Lower(const Clock& clock,
                                         std::span<const std::unique_ptr<OperatorSet>> sets,
                                         const LoweringOptions& options = {});

// The longest Winograd tile, in frames, in which any set might read the first input of `reader`,
// whatever the precision and the widths; or 0.
int LongestTile(const Clock& clock, const Layer& reader);

}  // namespace vaestream

#endif  // VAESTREAM_DECODER_GRAPH_LOWERING_H_
