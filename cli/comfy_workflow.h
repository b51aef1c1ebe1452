// What the workflow inside a ComfyUI .latent file says of the latents' space.
#ifndef VAESTREAM_CLI_COMFY_WORKFLOW_H_
#define VAESTREAM_CLI_COMFY_WORKFLOW_H_

#include <string_view>

#include "cli/reading.h"

namespace vaestream::cli {

// `prompt` is the file's metadata of that name, if any: the graph of nodes, in JSON.
//
// ComfyUI's own nodes pass raw latents, and those of ComfyUI-WanVideoWrapper normalized ones. In a
// workflow that has the second kind, this follows the saved latents back to the node that made
// them.
SpaceClaim SpaceOfWorkflow(std::string_view prompt);

}  // namespace vaestream::cli

#endif  // VAESTREAM_CLI_COMFY_WORKFLOW_H_
