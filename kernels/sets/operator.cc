#include "kernels/sets/operator.h"

#include <algorithm>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace vaestream {

absl::StatusOr<std::unique_ptr<BoundOperator>> Operator::Bind(LaunchShape shape,
                                                              std::optional<int> kernel) {
  // Kernels count the pixels of one frame in 32 bits, and everything larger in 64.
  constexpr int64_t kMaxPixels = 1 << 28;
  const int tile = fused_.tile_frames();
  const int scale = fused_.shapes().back().scale;
  if (shape.frames < 1 || shape.frames > most_frames_ ||
      (tile > 0 && shape.frames != 1 && shape.frames != tile) || shape.extent.height < 1 ||
      shape.extent.width < 1 || shape.extent.pixels() > kMaxPixels / scale / scale) {
    return absl::InvalidArgumentError(absl::StrFormat("%s cannot take %d frames of %dx%d",
                                                      Describe(fused_), shape.frames,
                                                      shape.extent.width, shape.extent.height));
  }
  return BindValid(shape, kernel);
}

absl::Status OperatorSet::CanRun(const Fused& fused) const {
  RETURN_IF_ERROR(Validate(fused));
  const std::string why = WhyDeclined(fused);
  if (why.empty()) return absl::OkStatus();
  return absl::UnimplementedError(absl::StrCat(name(), " declines ", Describe(fused), ": ", why));
}

absl::StatusOr<std::unique_ptr<Operator>> OperatorSet::Make(const Fused& fused,
                                                            std::span<const Weights> weights) {
  RETURN_IF_ERROR(CanRun(fused));
  if (weights.size() != fused.parts.size()) {
    return absl::InvalidArgumentError(absl::StrCat(Describe(fused), ": weights of the wrong size"));
  }
  const std::vector<ValueShape> shapes = fused.shapes();
  for (size_t i = 0; i < weights.size(); ++i) {
    RETURN_IF_ERROR(CheckWeights(fused.parts[i].op, shapes[i].channels, weights[i]));
    const auto gains = std::ranges::count_if(weights[i].int8_gain, [](float g) { return g > 0; });
    if (fused.parts[i].form == Form::kInt8 && gains != shapes[i].channels) {
      return absl::InvalidArgumentError(
          absl::StrCat(Describe(fused), ": each channel needs a positive gain"));
    }
  }
  ASSIGN_OR_RETURN(std::unique_ptr<Operator> made, MakeAccepted(fused, weights));
  made->fused_ = fused;
  made->most_frames_ = RequirementsOf(fused).most_frames;
  return made;
}

}  // namespace vaestream
