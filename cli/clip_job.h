// Streams one clip through servers into its output.
#ifndef VAESTREAM_CLI_CLIP_JOB_H_
#define VAESTREAM_CLI_CLIP_JOB_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "cli/clip.h"
#include "cli/destination.h"
#include "cli/signal_guard.h"
#include "client/connection.h"

namespace vaestream::cli {

// The model that a server would take `name` for, as in v1::Open.
std::optional<v1::Model> ChooseModel(const std::vector<v1::Model>& models, const std::string& name);

struct ClipJobContext {
  std::shared_ptr<client::Replicas> replicas;
  const SignalGuard& signals;
  // Whether to pass over replicas whose weights are not those of the clip's model. Otherwise the
  // first to answer decides.
  bool only_these_weights = false;
  // Called on the caller's thread once the sessions are open, often after that, and at the end.
  std::function<void(uint64_t frames, uint64_t total)> on_progress;
};

// Commits `output` on success, and returns a description of its frames. Several may run at once.
absl::StatusOr<std::string> DecodeClip(const Clip& clip, const Destination& output,
                                       const ClipJobContext& context);

}  // namespace vaestream::cli

#endif  // VAESTREAM_CLI_CLIP_JOB_H_
