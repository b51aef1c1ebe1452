#include "cli/inspect_command.h"

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <map>
#include <ranges>

#include "absl/log/check.h"
#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "cli/input_list.h"
#include "cli/tensor_choice.h"
#include "decoder/families/load_model.h"
#include "decoder/families/registry.h"
#include "decoder/graph/lowering.h"
#include "decoder/graph/schedule.h"
#include "decoder/runtime/latents.h"
#include "kernels/sets/backend.h"

namespace vaestream::cli {
namespace {

template <typename... Args>
void Row(std::string_view label, const absl::FormatSpec<Args...>& format, const Args&... args) {
  absl::PrintF("%-14s%s\n", label, absl::StrFormat(format, args...));
}

// What a model takes in 16 bits with its plain convolutions, which needs no GPU to tell.
class Costs {
 public:
  static absl::StatusOr<Costs> Of(const Model& model) {
    ASSIGN_OR_RETURN(const Resolution cpu, ResolveHere({std::string(kCpuSet)}));
    ASSIGN_OR_RETURN(OperatorSets sets, OpenSets(cpu));
    const Clock clock(model.graph);
    ASSIGN_OR_RETURN(std::vector<Layer> layers, Lower(clock, sets, {.forms = false}));
    return Costs(std::move(sets), Schedule(clock, std::move(layers), DType::kFp16));
  }

  int lookahead() const { return schedule_.lookahead(); }

  double CacheMib(Extent latent) const {
    return Mebibytes(TotalBytes(schedule_.pages(latent).cache));
  }

  absl::Status Print(Extent frame) const {
    const int stride = schedule_.graph().back().shape.scale;
    if (frame.height % stride != 0 || frame.width % stride != 0) {
      return absl::InvalidArgumentError(
          absl::StrFormat("--size is %dx%d; this model's frames are multiples of %d", frame.width,
                          frame.height, stride));
    }
    const Extent latent = {frame.height / stride, frame.width / stride};
    double flops = 0;
    for (const Layer& layer : schedule_.layers())
      flops += layer.StepFlops(schedule_.graph(), latent);
    Row(absl::StrCat(frame.width, "x", frame.height),
        "%.0f MiB of cache a session, %.0f MiB for a step, %.3g TFLOP a latent", CacheMib(latent),
        Mebibytes(TotalBytes(schedule_.pages(latent).working)), flops / 1e12);
    return absl::OkStatus();
  }

 private:
  Costs(OperatorSets sets, Schedule schedule)
      : sets_(std::move(sets)), schedule_(std::move(schedule)) {}

  OperatorSets sets_;
  Schedule schedule_;
};

absl::Status InspectModel(const InspectOptions& options) {
  ASSIGN_OR_RETURN(const Model model, LoadModel(options.source));
  ASSIGN_OR_RETURN(const Costs costs, Costs::Of(model));
  const ModelInfo& info = model.info;
  size_t parameters = 0;
  for (const Weights& weights : model.weights) {
    parameters += weights.filter.size() + weights.bias.size() + weights.gamma.size();
  }
  std::map<int, int> widths;  // Of the last residual block at each scale.
  for (const Node& node : model.graph.nodes()) {
    if (Is<Add>(node.op)) widths[node.shape.scale] = node.shape.channels;
  }
  const Variant* variant = VariantNamed(info.architecture);
  CHECK(variant != nullptr) << info.architecture;

  Row("model", "%s", options.source);
  Row("format", "%s", info.origin);
  Row("architecture", "%s, as in %s", variant->name, variant->used_by);
  Row("latents", "%d channels; strides of %d in time and %d in space", info.latent_channels,
      info.temporal_stride, info.spatial_stride);
  if (costs.lookahead() > 0) {
    Row("lag", "a latent's frames come %d latents later, or when the clip ends", costs.lookahead());
  }
  Row("widths", "%s", absl::StrJoin(std::views::values(widths), ", "));
  Row("parameters", "%.1f M, or %.0f MiB", static_cast<double>(parameters) / 1e6,
      Mebibytes(parameters * ByteSize(DType::kFp16)));
  Row("digest", "%s", info.digest);
  for (const Extent size : options.sizes.empty() ? variant->frame_sizes : options.sizes) {
    RETURN_IF_ERROR(costs.Print(size));
  }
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

  if (options.sizes.size() > 1) {
    return absl::InvalidArgumentError(
        absl::StrCat("--size is given ", options.sizes.size(),
                     " times, and latents have one size; give it once"));
  }
  LatentSelection selection = options.selection;
  if (!options.sizes.empty()) selection.size = {options.sizes[0].width, options.sizes[0].height};
  selection.item = selection.item.value_or(0);
  ASSIGN_OR_RETURN(const LatentFile file, LatentFile::Open(options.source, selection));
  const Reading& reading = file.reading();
  if (parsed.arrays.size() > 1) Row("key", "%s", Quoted(reading.key));
  Row("layout", "%s", reading.layout);
  if (file.items() > 1) {
    Row("batch", "%d clips, of which this is item %d; decode needs --item or --all-items",
        file.items(), *selection.item);
  }
  Row("latents", "%d of %dx%d, with %d channels", file.latents(), file.width(), file.height(),
      file.channels());
  Row("space", "%s",
      reading.space.space == Space::kUnknown ? "not in the file; decode needs --space"
                                             : Describe(reading.space));
  for (const std::string& note : reading.notes) Row("warning", "%s", note);
  PrintValues(file);
  RETURN_IF_ERROR(file.CheckUnchanged());
  const Variant* fit = VariantWithChannels(file.channels());
  if (fit == nullptr) {
    Row("model", "none takes %d channels; check --layout", file.channels());
    return absl::OkStatus();
  }
  const int64_t frames = 1 + (file.latents() - 1) * fit->temporal_stride;
  Row("model", "%s, as in %s", fit->name, fit->used_by);
  Row("frames", "%d of %dx%d; %.1f s at %d a second", frames, file.width() * fit->spatial_stride,
      file.height() * fit->spatial_stride, static_cast<double>(frames) / fit->frames_per_second,
      fit->frames_per_second);
  ASSIGN_OR_RETURN(const Model model, BuildModel(fit->seeded(Fill::kShapesOnly)));
  ASSIGN_OR_RETURN(const Costs costs, Costs::Of(model));
  Row("session", "%.0f MiB of cache in 16 bits, with the published weights",
      costs.CacheMib({static_cast<int>(file.height()), static_cast<int>(file.width())}));
  return absl::OkStatus();
}

}  // namespace

absl::Status Inspect(const InspectOptions& options) {
  std::error_code ignored;
  // A mistyped file must not pass for a Hugging Face name. A file on the hub follows a colon.
  const std::filesystem::path path = options.source;
  const bool named_like_a_file =
      HasLatentExtension(path) && !absl::StrContains(options.source, ':');
  if (!named_like_a_file && !is_regular_file(path, ignored)) return InspectModel(options);
  {
    ASSIGN_OR_RETURN(const MappedFile file, MappedFile::Open(options.source));
    const MappedFile::Access access(file);
    ASSIGN_OR_RETURN(const ArrayFile parsed, ParseArrayFile(file.bytes()),
                     _.SetPrepend() << options.source << ": ");
    if (options.selection.key || !HoldsWeights(parsed.arrays))
      return InspectLatents(options, parsed);
  }
  return InspectModel(options);
}

}  // namespace vaestream::cli
