// One clip of a file, checked against the options of `decode`.
#ifndef VAESTREAM_CLI_CLIP_H_
#define VAESTREAM_CLI_CLIP_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "cli/decode_command.h"
#include "cli/latent_file.h"
#include "vaestream/v1/decoder.pb.h"

namespace vaestream::cli {

// Half of the server's receive limit, less room for a chunk's other fields.
inline constexpr int64_t kLargestChunkBytes = (32 << 20) - 64;

struct Clip {
  // Opens `options.latents` for `model`. With no model, it finds the faults that need none, so that
  // they are reported before one is downloaded. Errors name the file.
  static absl::StatusOr<Clip> Open(DecodeOptions options, const std::optional<v1::Model>& model);

  // Whether it gives one frame, or --frame has chosen one.
  bool IsStill() const { return file.latents() == 1 || options.output.frame; }

  DecodeOptions options;  // With the space settled.
  LatentFile file;
  std::optional<v1::Model> model;     // That it was opened for.
  std::vector<std::string> warnings;  // Of mistakes that no server could notice.
};

}  // namespace vaestream::cli

#endif  // VAESTREAM_CLI_CLIP_H_
