#include "kernels/sets/operator.h"

#include <algorithm>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "kernels/forms/quantize.h"

namespace vaestream {
namespace {

std::string_view Suffix(Form form) {
  constexpr std::string_view kSuffixes[] = {"", ":F2", ":F4", ":int8"};
  return kSuffixes[static_cast<int>(form)];
}

// Why the spec's forms make no sense, or nothing.
std::string_view FormFault(const OpSpec& spec) {
  if (spec.in_form != Form::kPlain &&
      (spec.time_taps != 3 || spec.space_taps != 3 || spec.time_split > 1 || spec.pixels)) {
    return "only a 3x3x3 convolution that makes frames reads a form";
  }
  if (spec.out_form != Form::kPlain && (spec.norm == Norm::kNone || spec.time_split > 1)) {
    return "only a norm makes a form";
  }
  if (spec.in_form != Form::kPlain && spec.out_form != Form::kPlain &&
      spec.in_form != spec.out_form) {
    return "one operator has one form";
  }
  if ((spec.in_form == Form::kInt8 && !CanRotate(spec.in_channels)) ||
      (spec.out_form == Form::kInt8 && !CanRotate(spec.out_channels))) {
    return "there is no Hadamard rotation of that width";
  }
  const bool mixes = TileFrames(spec.in_form) > 0 || TileFrames(spec.out_form) > 0;
  return mixes && spec.out_channels > kWidestForm ? "it is too wide for a Winograd tile" : "";
}

}  // namespace

std::string Describe(const OpSpec& spec) {
  if (spec.kind == OpKind::kAttention) return absl::StrCat("attention ", spec.out_channels);
  std::string text = spec.upsample > 1 ? absl::StrCat("up", spec.upsample, " ") : "";
  text += spec.kind == OpKind::kSpread
              ? "spread"
              : absl::StrFormat("conv%dx%dx%d", spec.time_taps, spec.space_taps, spec.space_taps);
  absl::StrAppend(&text, Suffix(spec.in_form), " ", spec.in_channels, ">", spec.out_channels);
  if (spec.time_split > 1) absl::StrAppend(&text, "x", spec.time_split);
  if (spec.residual) text += " +residual";
  if (spec.raw) text += " raw";
  if (spec.norm != Norm::kNone) text += spec.norm == Norm::kSilu ? " norm_silu" : " norm";
  text += Suffix(spec.out_form);
  if (spec.pixels) text += spec.patch > 1 ? " patches" : " pixels";
  return text;
}

absl::Status Validate(const OpSpec& spec) {
  const auto invalid = [&](std::string_view why) {
    return absl::InvalidArgumentError(absl::StrCat(Describe(spec), ": ", why));
  };
  for (const int channels : {spec.in_channels, spec.out_channels}) {
    if (channels <= 0 || channels % kChannelAlignment != 0) {
      return invalid(absl::StrCat("channels must be positive multiples of ", kChannelAlignment));
    }
  }
  if (spec.kind == OpKind::kAttention) {
    const OpSpec plain = {.kind = OpKind::kAttention,
                          .in_channels = 3 * spec.out_channels,
                          .out_channels = spec.out_channels,
                          .attention_scale = spec.attention_scale,
                          .raw = true};
    return spec == plain ? absl::OkStatus() : invalid("it takes q, k and v, and fuses nothing");
  }
  for (const int taps : {spec.time_taps, spec.space_taps}) {
    if (taps != 1 && taps != 3) return invalid("taps must be 1 or 3");
  }
  if (spec.upsample < 1 || spec.time_split < 1) return invalid("factors must be positive");
  if (spec.kind == OpKind::kSpread) {
    const OpSpec plain = {.kind = OpKind::kSpread,
                          .in_channels = spec.in_channels,
                          .out_channels = spec.out_channels,
                          .upsample = spec.upsample,
                          .time_split = spec.time_split,
                          .repeats = std::max(1, spec.repeats),
                          .raw = true};
    return spec == plain ? absl::OkStatus() : invalid("it needs repeats, and fuses nothing");
  }
  if (spec.upsample > 1 && spec.time_taps > 1) return invalid("upsampled input has no history");
  if (spec.pixels == (spec.raw || spec.norm != Norm::kNone)) {
    return invalid("the output is either pixels or frames");
  }
  if (spec.pixels && (spec.residual || spec.time_split > 1)) {
    return invalid("pixels take no residual or time split");
  }
  if (spec.patch != 1 && (spec.patch != 2 || !spec.pixels || spec.out_channels < 12)) {
    return invalid("a patch is 2x2 pixels, from 12 channels");
  }
  const std::string_view fault = FormFault(spec);
  return fault.empty() ? absl::OkStatus() : invalid(fault);
}

absl::Status Validate(const OpSpec& spec, OpShape shape) {
  // Kernels count the pixels of one frame in 32 bits, and everything larger in 64.
  constexpr int64_t kMaxPixels = 1 << 28;
  const int tile = std::max(TileFrames(spec.in_form), TileFrames(spec.out_form));
  const int scale = spec.upsample * spec.patch;
  if (shape.frames < 1 || (tile > 0 && shape.frames != 1 && shape.frames != tile) ||
      shape.frames + spec.history() > kMaxFrames || shape.frames * spec.time_split > kMaxFrames ||
      shape.extent.height < 1 || shape.extent.width < 1 ||
      shape.extent.pixels() > kMaxPixels / scale / scale) {
    return absl::InvalidArgumentError(absl::StrFormat("%s cannot take %d frames of %dx%d",
                                                      Describe(spec), shape.frames,
                                                      shape.extent.width, shape.extent.height));
  }
  return absl::OkStatus();
}

int ScratchPages(const OpSpec& spec, int frames) {
  if (IsTile(spec.in_form, frames)) return PagesFor(spec.in_form, frames);
  return spec.out_form == Form::kInt8 && !spec.raw ? frames : 0;
}

double Flops(const OpSpec& spec, OpShape shape) {
  const auto pixels = static_cast<double>(OutputShape(spec, shape).extent.pixels());
  if (spec.kind == OpKind::kAttention)
    return 4 * pixels * pixels * spec.out_channels * shape.frames;
  if (spec.kind == OpKind::kSpread) return 0;
  const int products = PagesFor(spec.in_form, shape.frames) * (spec.history() + 1);
  return 2 * pixels * products * spec.filters() * spec.space_taps * spec.space_taps *
         spec.in_channels;
}

absl::StatusOr<std::unique_ptr<BoundOperator>> Operator::Bind(OpShape shape) {
  RETURN_IF_ERROR(Validate(spec_, shape));
  return BindValid(shape);
}

absl::StatusOr<std::unique_ptr<Operator>> OperatorSet::Make(const OpSpec& spec,
                                                            const OpWeights& weights) {
  RETURN_IF_ERROR(CanUse(spec));
  const int filters = spec.kind == OpKind::kConv ? spec.filters() : 0;
  if (weights.filter.size() != filters * spec.filter_size() || weights.bias.size() != filters ||
      weights.gamma.size() != (spec.norm == Norm::kNone ? 0 : spec.out_channels)) {
    return absl::InvalidArgumentError(absl::StrCat(Describe(spec), ": weights of the wrong size"));
  }
  if ((spec.in_form == Form::kInt8 && !(weights.in_step > 0)) ||
      (spec.out_form == Form::kInt8 && !(weights.out_step > 0))) {
    return absl::InvalidArgumentError(absl::StrCat(Describe(spec), ": a step must be positive"));
  }
  return MakeAccepted(spec, weights);
}

}  // namespace vaestream
