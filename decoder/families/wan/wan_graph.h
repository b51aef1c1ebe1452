#ifndef VAESTREAM_DECODER_FAMILIES_WAN_WAN_GRAPH_H_
#define VAESTREAM_DECODER_FAMILIES_WAN_WAN_GRAPH_H_

#include "absl/status/statusor.h"
#include "decoder/checkpoint/checkpoint.h"
#include "decoder/graph/model.h"

namespace vaestream {

// The decoder of Wan 2.1 or 2.2 as layers, each norm fused into the layer before it. Leaves the
// digest and the reach to BuildModel.
absl::StatusOr<Model> BuildWanGraph(Checkpoint checkpoint);

}  // namespace vaestream

#endif  // VAESTREAM_DECODER_FAMILIES_WAN_WAN_GRAPH_H_
