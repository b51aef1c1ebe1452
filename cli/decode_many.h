// `vaestream decode` of several files, folders or every item of a batch, with an output for each.
#ifndef VAESTREAM_CLI_DECODE_MANY_H_
#define VAESTREAM_CLI_DECODE_MANY_H_

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "cli/decode_command.h"

namespace vaestream::cli {

struct ManyOptions {
  // Whether the options ask for a folder of outputs, rather than for RunDecode's one.
  bool Applies() const;

  std::vector<std::string> inputs;  // Files and folders.
  // "mp4", "mov", "y4m", "npy", or "png", which is a file for a still and a folder for a clip. By
  // default mp4, unless OutputOptions::jpeg asks for folders of JPEGs.
  std::optional<std::string> format;
  bool all_items = false;
  bool skip_existing = false;
  std::optional<int> jobs;  // Clips in progress at once; by default, three for each replica.
};

// Decodes each clip as RunDecode would with `each`, whose output names the folder for them all.
// Calls `server_address` once, and only if there is something to decode.
//
// A clip that fails does not stop the others: the failures are listed on stderr at the end, and
// make the result an error. A signal stops them all, as does the loss of every replica. Outputs
// that were complete by then stay.
absl::Status RunDecodeMany(const DecodeOptions& each, const ManyOptions& options,
                           const std::function<absl::StatusOr<std::string>()>& server_address);

}  // namespace vaestream::cli

#endif  // VAESTREAM_CLI_DECODE_MANY_H_
