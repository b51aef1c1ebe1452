#include "kernels/sets/resolver.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "kernels/forms/quantize.h"

namespace vaestream {
namespace {

// Winograd halves the arithmetic, which grows with the width squared, and adds traffic that grows
// with the width. `sm90` has none to begin with, so it needs wider layers to gain.
constexpr int kLeastWinogradWidth = 96;
constexpr int kLeastWinogradWidthOnHopper = 192;

}  // namespace

Form FormRule::For(const OpSpec& spec, int frames) const {
  if (spec.time_taps != 3 || spec.space_taps != 3 || spec.pixels) return Form::kPlain;
  if (int8) return CanRotate(spec.in_channels) ? Form::kInt8 : Form::kPlain;
  const auto [narrower, wider] = std::minmax(spec.in_channels, spec.out_channels);
  if (narrower < least_winograd_width || wider > kWidestForm) return Form::kPlain;
  if (frames == 2) return Form::kWinograd2;
  return frames == 4 ? Form::kWinograd4 : Form::kPlain;
}

std::string_view Name(SetId set) {
  constexpr std::string_view kNames[] = {"cpu", "cuda", "sm90"};
  return kNames[static_cast<int>(set)];
}

absl::StatusOr<Resolution> Resolve(const absl::StatusOr<GpuFacts>& gpu, OperatorRequest request) {
  Resolution resolution = {.gpu_precision = request.precision.value_or(DType::kFp16)};
  if (request.set == SetId::kCpu) {
    resolution.reason = "--operators is cpu";
  } else if (!gpu.ok()) {
    resolution.reason = gpu.status().message();
  } else {
    resolution.reason =
        absl::StrFormat("%s has compute capability %d.%d", gpu->name, gpu->major, gpu->minor);
    // Hopper's own instructions exist on no later GPU. `cuda` stays, for what `sm90` declines.
    if (gpu->major == 9 && gpu->minor == 0 && request.set != SetId::kCuda &&
        resolution.gpu_precision != DType::kFp32) {
      resolution.sets.push_back(SetId::kSm90);
    }
    if (gpu->major >= 8) {
      resolution.sets.push_back(SetId::kCuda);
    } else {
      resolution.reason += ", and 8.0 is the least supported";
    }
  }
  if (request.int8 && request.set != SetId::kCpu &&
      (resolution.sets.size() < 2 || resolution.gpu_precision != DType::kFp16)) {
    return absl::FailedPreconditionError(absl::StrCat(
        "int8 needs the sm90 operators, on compute capability 9.0; ", resolution.reason,
        ". With --operators cpu it is emulated, which shows its frames but saves no time"));
  }
  if (request.set == SetId::kSm90 && resolution.sets.size() < 2) {
    return absl::FailedPreconditionError(
        absl::StrCat("the sm90 operators need compute capability 9.0 and fp16 or bf16; ",
                     resolution.reason, ", and the precision is ", Name(resolution.gpu_precision)));
  }
  if (request.set == SetId::kCuda && resolution.sets.empty()) {
    return absl::FailedPreconditionError(
        absl::StrCat("the cuda operators cannot run: ", resolution.reason));
  }
  const bool cpu_allowed = (request.set == SetId::kCpu || (!request.set && !request.int8)) &&
                           request.precision.value_or(DType::kFp32) == DType::kFp32;
  if (cpu_allowed) resolution.sets.push_back(SetId::kCpu);
  if (resolution.sets.empty()) {
    return absl::FailedPreconditionError(
        absl::StrCat(Name(resolution.gpu_precision), " needs a GPU, but ", resolution.reason,
                     "; the CPU computes in fp32, so leave out --precision"));
  }
  resolution.forms.int8 = request.int8;
  // bf16 has no precision to spare for Winograd's rounding, and fp32 on a GPU is for reference.
  const SetId best = resolution.sets.front();
  if (best == SetId::kCpu || resolution.gpu_precision == DType::kFp16) {
    resolution.forms.least_winograd_width =
        best == SetId::kSm90 ? kLeastWinogradWidthOnHopper : kLeastWinogradWidth;
  }
  return resolution;
}

}  // namespace vaestream
