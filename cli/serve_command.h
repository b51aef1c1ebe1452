// `vaestream serve`.
#ifndef VAESTREAM_CLI_SERVE_COMMAND_H_
#define VAESTREAM_CLI_SERVE_COMMAND_H_

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "cli/flags.h"
#include "cli/stderr_log.h"
#include "server/grpc/server.h"

namespace vaestream::cli {

struct ServeFlags {
  std::vector<std::string> models;   // Each [NAME=]SOURCE.
  std::vector<std::string> digests;  // Each [NAME=]DIGEST.
  OperatorRequest request;
  size_t memory_mib = 0;  // These two follow from the machine if 0.
  size_t host_memory_mib = 0;
  bool skips_verify = false;
  ServerOptions server = {
      .listen = "127.0.0.1:50051",
      .limits = {.frame = Extent{1440, 2560}, .release_time = absl::Seconds(10)}};
};

CLI::App* AddServe(CLI::App& app, ServeFlags& flags);

// Returns when a signal has drained the server, or its device is lost.
// If its threads are stuck by then, it ends the process instead.
absl::Status Serve(const ServeFlags& flags, StderrLog& log);

}  // namespace vaestream::cli

#endif  // VAESTREAM_CLI_SERVE_COMMAND_H_
