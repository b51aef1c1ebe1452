// `vaestream verify`, and the short form of it that a server runs.
#ifndef VAESTREAM_CLI_VERIFY_COMMAND_H_
#define VAESTREAM_CLI_VERIFY_COMMAND_H_

#include <optional>
#include <string>

#include "absl/status/status.h"
#include "cli/decode_command.h"
#include "decoder/runtime/decoder.h"
#include "kernels/sets/resolver.h"

namespace vaestream::cli {

struct VerifyOptions {
  DecodeOptions input;          // For its `latents`, their space and their selection. May be empty.
  std::optional<Extent> frame;  // The size of seeded latents' frames, or to crop the file's to.
  int count = 0;                // How many latents; by default 3 seeded ones, or 16 of the file's.
  std::string picture;          // A .png to write.
};

// Prints a report on stdout. OUT_OF_RANGE if the precision misses its bar.
absl::Status Verify(const std::string& source, const OperatorRequest& request,
                    const VerifyOptions& options);

// Compares two small latents, and logs the result, as a warning if it misses the bar. Returns the
// worst frame's dB, unless the comparison could not be made, as for want of memory, or would take a
// CPU long.
std::optional<double> VerifyBriefly(const std::string& name, Decoder& decoder, Model& model);

}  // namespace vaestream::cli

#endif  // VAESTREAM_CLI_VERIFY_COMMAND_H_
