#ifndef VAESTREAM_DECODER_FAMILIES_WAN_GRAPH_H_
#define VAESTREAM_DECODER_FAMILIES_WAN_GRAPH_H_

#include <string_view>

#include "decoder/graph/builder.h"

namespace vaestream::wan {

// The decoder of Wan 2.1 or 2.2, whichever the tensors are. See Family.
std::string_view Build(GraphBuilder& builder, const Checkpoint& checkpoint);

}  // namespace vaestream::wan

#endif  // VAESTREAM_DECODER_FAMILIES_WAN_GRAPH_H_
