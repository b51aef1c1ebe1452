// `vaestream decode`: streams a file of latents through servers and writes the frames.
#ifndef VAESTREAM_CLI_DECODE_COMMAND_H_
#define VAESTREAM_CLI_DECODE_COMMAND_H_

#include <functional>
#include <string>

#include "absl/status/statusor.h"
#include "cli/destination.h"
#include "cli/latent_file.h"
#include "client/connection.h"
#include "vaestream/v1/decoder.pb.h"

namespace vaestream::cli {

struct DecodeOptions {
  std::string latents;  // A .npy, safetensors or torch.save file.
  OutputOptions output;
  std::string model_name;  // May be empty if the server has one model.
  v1::LatentSpace space = v1::LATENT_SPACE_UNSPECIFIED;  // Needed unless the file tells.
  // For a file that does not tell, if `space` is unspecified.
  v1::LatentSpace default_space = v1::LATENT_SPACE_UNSPECIFIED;
  LatentSelection selection;
  int chunk = 3;            // Latents in a message; fewer where that would reach 32 MiB.
  int64_t from_latent = 0;  // The first whose frames are written.
  int parallel = 1;         // How many sessions share the clip; at most one for each latent.
  double resume_seconds = 60;
  uint64_t seed = 0;  // For a decoder that starts from noise.
  client::ConnectionOptions connection;
};

// Reports progress on stderr. Calls `server_address` only once the latents and the output have been
// checked, since it may load a model. It gives what client::Replicas::Create takes.
//
// A file or folder appears only on success: an error leaves no temporary file, and an older output
// as it was. SIGINT, SIGTERM and SIGHUP are caught, except in `server_address`, and give
// CANCELLED, so a process runs one call at a time.
absl::Status RunDecode(DecodeOptions options,
                       const std::function<absl::StatusOr<std::string>()>& server_address);

}  // namespace vaestream::cli

#endif  // VAESTREAM_CLI_DECODE_COMMAND_H_
