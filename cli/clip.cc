#include "cli/clip.h"

#include <algorithm>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace vaestream::cli {
namespace {

absl::StatusOr<v1::LatentSpace> ChooseSpace(const DecodeOptions& options, const SpaceClaim& claim,
                                            std::vector<std::string>& notes) {
  const bool given = options.space != v1::LATENT_SPACE_UNSPECIFIED;
  if (claim.space == Space::kUnknown) {
    if (given) return options.space;
    if (options.default_space != v1::LATENT_SPACE_UNSPECIFIED) return options.default_space;
    return absl::InvalidArgumentError(
        absl::StrCat(options.latents, ": the file does not tell its latent space",
                     claim.reason.empty() ? "" : ", since ", claim.reason,
                     "; give --space normalized for a diffusion model's latents, or --space raw "
                     "for those that a "
                     "VAE's decode takes"));
  }
  const auto told = claim.space == Space::kRaw ? v1::LATENT_SPACE_RAW : v1::LATENT_SPACE_NORMALIZED;
  if (!given && !claim.doubt.empty()) notes.push_back(Describe(claim));
  if (given && options.space != told && claim.doubt.empty()) {
    notes.push_back(
        absl::StrCat(Describe(claim),
                     ", but --space says otherwise and is followed; to leave a file its own "
                     "space, give --default-space instead"));
  }
  return given ? options.space : told;
}

}  // namespace

absl::StatusOr<Clip> Clip::Open(DecodeOptions options, const std::optional<v1::Model>& model) {
  for (const auto& [flag, value] :
       {std::pair("--chunk", options.chunk), std::pair("--parallel", options.parallel)}) {
    if (value >= 1) continue;
    return absl::InvalidArgumentError(absl::StrCat(flag, " is ", value, "; it must be at least 1"));
  }
  std::optional<ModelShape> shape;
  if (model) shape = {model->latent_channels(), model->spatial_stride(), model->architecture()};
  ASSIGN_OR_RETURN(LatentFile file, LatentFile::Open(options.latents, options.selection, shape));
  std::vector<std::string> warnings = file.reading().notes;
  ASSIGN_OR_RETURN(options.space, ChooseSpace(options, file.reading().space, warnings));
  for (std::string& warning : warnings) warning.insert(0, options.latents + ": ");
  if (file.latent_bytes() > kLargestChunkBytes) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "%s: one latent of %s has %d bytes, and a message holds %d; check --layout, or use fp16",
        options.latents, ShapeText({{file.channels(), file.height(), file.width()}}),
        file.latent_bytes(), kLargestChunkBytes));
  }
  if (options.from_latent < 0 || options.from_latent >= file.latents()) {
    return absl::InvalidArgumentError(
        absl::StrFormat("--from-latent is %d; it must be from 0 to %d, the last latent of %s",
                        options.from_latent, file.latents() - 1, options.latents));
  }
  if (options.output.frame && model) {
    // The latents that no longer reach that frame need not be decoded.
    const int64_t latent =
        *options.output.frame / std::max<int64_t>(model->temporal_stride(), 1) + 1;
    file.KeepFirst(options.from_latent + latent + 1 + model->lookahead_latents());
  }
  return Clip{std::move(options), std::move(file), model, std::move(warnings)};
}

}  // namespace vaestream::cli
