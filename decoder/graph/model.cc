#include "decoder/graph/model.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace vaestream {

absl::Status ValidateDecoder(const Graph& graph) {
  if (graph.size() == 0 || graph[0].shape.scale != 1 || !Is<Pixels>(graph.back().op)) {
    return absl::InvalidArgumentError("a decoder must begin with its latents and end in pixels");
  }
  for (NodeId id = 0; id < graph.size() - 1; ++id) {
    const Node& node = graph[id];
    if (id > 0 && Is<Input>(node.op)) {
      return absl::InvalidArgumentError(
          absl::StrCat(node.name, " is a second input; a decoder reads only its latents"));
    }
    if (node.readers.empty()) {
      return absl::InvalidArgumentError(absl::StrCat("nothing reads ", node.name));
    }
  }
  const ValueShape& frames = graph.back().shape;
  if (frames.frames(1) != 1 || frames.least_latents != 1) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "a clip's first latent gives %d frames, but the protocol promises one; drop the others",
        frames.frames(1)));
  }
  if (frames.scale % 2 != 0) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "a latent cell becomes %d pixels, but the protocol promises frames of even size",
        frames.scale));
  }
  return absl::OkStatus();
}

}  // namespace vaestream
