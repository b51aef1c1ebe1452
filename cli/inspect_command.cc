#include "cli/inspect_command.h"

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <map>
#include <ranges>
#include <set>

#include "absl/log/check.h"
#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "cli/architecture.h"
#include "cli/frame_size.h"
#include "decoder/graph/plan.h"
#include "decoder/runtime/latents.h"

namespace vaestream::cli {
namespace {

template <typename... Args>
void Row(std::string_view label, const absl::FormatSpec<Args...>& format, const Args&... args) {
  absl::PrintF("%-14s%s\n", label, absl::StrFormat(format, args...));
}

absl::Status PrintCost(const Model& model, Extent frame) {
  const int stride = model.info.spatial_stride;
  if (frame.height % stride != 0 || frame.width % stride != 0) {
    return absl::InvalidArgumentError(
        absl::StrFormat("--size is %dx%d; this model's frames are multiples of %d", frame.width,
                        frame.height, stride));
  }
  const Extent latent = {frame.height / stride, frame.width / stride};
  const PageNeeds pages = CountPages(model, latent, DType::kFp16);
  double flops = 0;
  for (const Layer& layer : model.layers) {
    flops += Flops(layer.spec, layer.InputShape(latent, /*first_latent=*/false));
  }
  Row(absl::StrCat(frame.width, "x", frame.height),
      "%.0f MiB of cache a session, %.0f MiB for a step, %.3g TFLOP a latent",
      Mebibytes(TotalBytes(pages.cache)), Mebibytes(TotalBytes(pages.working)), flops / 1e12);
  return absl::OkStatus();
}

absl::Status InspectModel(const InspectOptions& options) {
  ASSIGN_OR_RETURN(const Model model, LoadModel(options.source));
  const ModelInfo& info = model.info;
  size_t parameters = 0;
  std::map<int, int> widths;  // Of the residual blocks, by scale.
  for (const Layer& layer : model.layers) {
    const OpWeights& weights = layer.weights;
    parameters += weights.filter.size() + weights.bias.size() + weights.gamma.size();
    if (layer.spec.residual && layer.spec.time_taps > 1)
      widths[layer.scale] = layer.spec.out_channels;
  }
  const Architecture* architecture = FindArchitecture(&Architecture::name, info.architecture);
  CHECK(architecture != nullptr) << info.architecture;
  Row("model", "%s", options.source);
  Row("format", "%s", info.origin);
  Row("architecture", "%s, as in %s", architecture->name, architecture->used_by);
  Row("latents", "%d channels; strides of %d in time and %d in space", info.latent_channels,
      info.temporal_stride, info.spatial_stride);
  Row("widths", "%s", absl::StrJoin(std::views::values(widths), ", "));
  Row("parameters", "%.1f M, or %.0f MiB", static_cast<double>(parameters) / 1e6,
      Mebibytes(parameters * ByteSize(DType::kFp16)));
  Row("digest", "%s", info.digest);
  std::vector<Extent> sizes = options.sizes;
  if (sizes.empty()) {
    for (const std::string_view size : absl::StrSplit(architecture->frame_sizes, ' ')) {
      sizes.push_back(ParseSize(size).value_or(Extent{}));
    }
  }
  for (const Extent size : sizes) RETURN_IF_ERROR(PrintCost(model, size));
  Row("", "Memory is in 16 bits; fp32 doubles it.");
  return absl::OkStatus();
}

void PrintValues(const LatentFile& file) {
  double count = 0, sum = 0, squares = 0;
  float least = INFINITY, most = -INFINITY;
  int64_t refused = 0, first_refused = 0;
  for (int64_t t = 0; t < file.latents(); ++t) {
    const std::string bytes = file.Read(t, 1);
    for (const float value : Array{.dtype = file.dtype(), .data = bytes}.Floats()) {
      if (!(std::abs(value) <= kLargestLatentValue) && refused++ == 0) first_refused = t;
      if (!std::isfinite(value)) continue;
      ++count;
      sum += value;
      squares += double{value} * value;
      least = std::min(least, value);
      most = std::max(most, value);
    }
  }
  if (count > 0) {
    const double mean = sum / count;
    Row("values", "mean %.3f, deviation %.3f, from %.4g to %.4g", mean,
        std::sqrt(std::max(0.0, squares / count - mean * mean)), least, most);
  }
  if (refused == 0) return;
  Row("fault", "%d not finite or beyond %g, the first in latent %d; a server refuses those",
      refused, kLargestLatentValue, first_refused);
}

absl::Status InspectLatents(const InspectOptions& options, const ArrayFile& parsed) {
  constexpr int kMostListed = 20;
  Row("file", "%s (%s)", options.source, Name(parsed.container));
  for (const auto& [name, array] : parsed.arrays | std::views::take(kMostListed)) {
    Row("array", "%s", DescribeArray(name, array));
  }
  if (parsed.arrays.size() > kMostListed)
    Row("", "and %d more", parsed.arrays.size() - kMostListed);

  ASSIGN_OR_RETURN(const LatentFile file, LatentFile::Open(options.source, options.selection));
  if (parsed.arrays.size() > 1) Row("key", "%s", Quoted(file.key()));
  const std::optional<std::string> other = file.OtherLayoutWith(file.channels());
  Row("layout", "%s%s", file.layout(), other ? "; --layout " + *other + " would fit too" : "");
  Row("latents", "%d of %dx%d, with %d channels", file.latents(), file.width(), file.height(),
      file.channels());
  Row("space", "%s",
      file.origin() == LatentFile::Origin::kComfyUi ? "raw, as ComfyUI saves it"
                                                    : "not in the file; decode needs --space");
  PrintValues(file);
  const Architecture* fit = FindArchitecture(&Architecture::channels, file.channels());
  if (fit == nullptr) {
    Row("model", "none takes %d channels; check --layout", file.channels());
    return absl::OkStatus();
  }
  const int64_t frames = 1 + (file.latents() - 1) * fit->temporal_stride;
  Row("model", "%s, as in %s", fit->name, fit->used_by);
  Row("frames", "%d of %dx%d; %.1f s at %d a second", frames, file.width() * fit->spatial_stride,
      file.height() * fit->spatial_stride, static_cast<double>(frames) / fit->frames_per_second,
      fit->frames_per_second);
  Row("session", "%.0f MiB of cache in 16 bits, with the published weights",
      Mebibytes(fit->cached_values * file.height() * file.width() * ByteSize(DType::kFp16)));
  return absl::OkStatus();
}

}  // namespace

absl::Status Inspect(const InspectOptions& options) {
  std::error_code ignored;
  // A mistyped file must not pass for a Hugging Face name. A file on the hub follows a colon.
  const std::set<std::string> extensions = {".latent", ".npy", ".pt", ".pth", ".safetensors"};
  const std::filesystem::path path = options.source;
  const bool named_like_a_file =
      extensions.contains(path.extension()) && !absl::StrContains(options.source, ':');
  if (!named_like_a_file && !is_regular_file(path, ignored)) return InspectModel(options);
  {
    ASSIGN_OR_RETURN(const MappedFile file, MappedFile::Open(options.source));
    ASSIGN_OR_RETURN(const ArrayFile parsed, ParseArrayFile(file.bytes()),
                     _.SetPrepend() << options.source << ": ");
    if (options.selection.key || !HoldsWeights(parsed.arrays))
      return InspectLatents(options, parsed);
  }
  return InspectModel(options);
}

}  // namespace vaestream::cli
