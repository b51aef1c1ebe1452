#include "cli/decode_command.h"

#include <algorithm>
#include <cstdio>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "cli/clip.h"
#include "cli/clip_job.h"
#include "cli/progress.h"
#include "cli/signal_guard.h"

namespace vaestream::cli {
namespace {

// Finds what would be refused of the output, and leaves nothing behind.
absl::Status CheckOutput(const Clip& clip) {
  const SignalGuard signals;
  ASSIGN_OR_RETURN(const Destination output,
                   Destination::Open(clip.options.output, clip.options.latents));
  if (output.kind() == OutputKind::kPng && !clip.IsStill()) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "%s is a clip of %d latents, and %s holds one frame; choose it with --frame, from 0, or "
        "name a folder for them all",
        clip.options.latents, clip.file.latents(), output.name));
  }
  return signals.status();
}

}  // namespace

absl::Status RunDecode(DecodeOptions options,
                       const std::function<absl::StatusOr<std::string>()>& server_address) {
  {
    ASSIGN_OR_RETURN(const Clip without_a_model, Clip::Open(options, std::nullopt));
    RETURN_IF_ERROR(CheckOutput(without_a_model));
  }
  // This may download a model for minutes, so signals stay fatal, and there is nothing to clean up.
  ASSIGN_OR_RETURN(const std::string address, server_address());
  ASSIGN_OR_RETURN(const auto replicas, client::Replicas::Create(address, options.connection));
  ASSIGN_OR_RETURN(const std::vector<v1::Model> models, replicas->ListModels());
  // If there is no such model, the server will say so.
  const std::optional<v1::Model> model = ChooseModel(models, options.model_name);
  ASSIGN_OR_RETURN(const Clip clip, Clip::Open(std::move(options), model));
  RETURN_IF_ERROR(CheckOutput(clip));
  std::ranges::for_each(clip.warnings, Progress::Warn);

  // The order of these matters: the writer stops, its files go, and then signals are fatal again.
  const SignalGuard signals;
  ASSIGN_OR_RETURN(const Destination output,
                   Destination::Open(clip.options.output, clip.options.latents));
  std::optional<Progress> progress(std::in_place);
  const auto show = [&](uint64_t frames, uint64_t total) {
    progress->Show(absl::StrCat(frames, " of ", total, " frames"), frames);
  };
  ASSIGN_OR_RETURN(
      const std::string frames,
      DecodeClip(clip, output, {replicas, signals, /*only_these_weights=*/false, show}));
  progress.reset();
  absl::FPrintF(stderr, "Wrote %s to %s\n", frames, output.name);
  return absl::OkStatus();
}

}  // namespace vaestream::cli
