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
#include "decoder/families/registry.h"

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

// Finds what would be refused whichever model decodes, before one is loaded. Some shapes are read
// in one way for one model and in another for the next.
absl::Status CheckBeforeLoading(const DecodeOptions& options) {
  const auto check = [](const absl::StatusOr<Clip>& clip) {
    return clip.ok() ? CheckOutput(*clip) : clip.status();
  };
  absl::Status likeliest = check(Clip::Open(options, std::nullopt));
  if (!absl::IsInvalidArgument(likeliest)) return likeliest;
  for (const Variant* variant : Variants()) {
    v1::Model model;
    model.set_architecture(variant->name);
    model.set_latent_channels(variant->channels);
    model.set_spatial_stride(variant->spatial_stride);
    const absl::StatusOr<Clip> clip = Clip::Open(options, model);
    if (clip.ok() && clip->file.channels() == variant->channels && check(clip).ok())
      return absl::OkStatus();
  }
  return likeliest;
}

}  // namespace

absl::Status RunDecode(DecodeOptions options,
                       const std::function<absl::StatusOr<std::string>()>& server_address) {
  RETURN_IF_ERROR(CheckBeforeLoading(options));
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
