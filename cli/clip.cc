#include "cli/clip.h"

#include <algorithm>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace vaestream::cli {
namespace {

absl::StatusOr<v1::LatentSpace> ChooseSpace(const DecodeOptions& options, const LatentFile& file,
                                            std::vector<std::string>& warnings) {
  using enum LatentFile::Origin;
  if (file.origin() == kComfyUi && options.space == v1::LATENT_SPACE_NORMALIZED) {
    warnings.push_back(absl::StrCat(options.latents,
                                    " is from ComfyUI, whose own samplers save raw "
                                    "latents; taking it as normalized, as --space says"));
  }
  if (options.space != v1::LATENT_SPACE_UNSPECIFIED) return options.space;
  if (file.origin() == kComfyUi) return v1::LATENT_SPACE_RAW;
  if (options.default_space != v1::LATENT_SPACE_UNSPECIFIED) return options.default_space;
  return absl::InvalidArgumentError(absl::StrCat(
      options.latents, ": the file ",
      file.origin() == kUnmarkedComfyUi ? "lacks ComfyUI's marker latent_format_version_0, so it "
                                        : "",
      "does not tell its latent space; give --space normalized for a diffusion model's latents, or "
      "--space raw for those that a VAE's decode takes"));
}

// No server can notice these mistakes.
void WarnOfAGuessedLayout(const std::string& path, const LatentFile& file,
                          std::vector<std::string>& warnings) {
  std::string doubt;
  if (const auto other = file.OtherLayoutWith(file.channels())) {
    doubt = absl::StrFormat("it has two axes of %d, and --layout %s is the other way",
                            file.channels(), *other);
  } else if (file.layout().ends_with('c')) {
    doubt = absl::StrFormat("if its last axis, of %d, is the width, it is not for a Wan VAE",
                            file.channels());
  } else if (file.layout() == "tchw" && file.latents() > 1) {
    doubt = "for a batch of images, give --layout bchw and --item";
  }
  if (!doubt.empty())
    warnings.push_back(absl::StrCat(path, " is read as ", file.layout(), "; ", doubt));
}

}  // namespace

absl::StatusOr<Clip> Clip::Open(DecodeOptions options, const std::optional<v1::Model>& model) {
  for (const auto& [flag, value] :
       {std::pair("--chunk", options.chunk), std::pair("--parallel", options.parallel)}) {
    if (value >= 1) continue;
    return absl::InvalidArgumentError(absl::StrCat(flag, " is ", value, "; it must be at least 1"));
  }
  ASSIGN_OR_RETURN(LatentFile file, LatentFile::Open(options.latents, options.selection));
  std::vector<std::string> warnings;
  ASSIGN_OR_RETURN(options.space, ChooseSpace(options, file, warnings));
  if (!options.selection.layout) WarnOfAGuessedLayout(options.latents, file, warnings);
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
  return Clip{std::move(options), std::move(file), std::move(warnings)};
}

}  // namespace vaestream::cli
