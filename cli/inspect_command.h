// `vaestream inspect`: says what a model or a file of latents is, and what it costs to serve.
#ifndef VAESTREAM_CLI_INSPECT_COMMAND_H_
#define VAESTREAM_CLI_INSPECT_COMMAND_H_

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "cli/latent_file.h"
#include "kernels/device/frames.h"

namespace vaestream::cli {

struct InspectOptions {
  std::string source;         // A file of latents, or what --model takes.
  std::vector<Extent> sizes;  // Of a model's frames; its usual ones if empty.
  LatentSelection selection;
};

// Prints to stdout, and touches no device. A file's arrays are listed even if none can be decoded.
absl::Status Inspect(const InspectOptions& options);

}  // namespace vaestream::cli

#endif  // VAESTREAM_CLI_INSPECT_COMMAND_H_
