#include "kernels/selfcheck/self_check.h"

#include <algorithm>
#include <optional>

#include "absl/status/status_macros.h"
#include "kernels/selfcheck/check_operator.h"

namespace vaestream {
namespace {

// The start of `fused` that only moves data, given filters that copy. Nothing if it gathers no
// frames and shuffles no pixels for a convolution.
std::optional<Fused> DataMovement(Fused fused) {
  std::vector<Fused::Part>& parts = fused.parts;
  const auto moves = [](const Fused::Part& part) {
    return Is<Conv>(part.op) || Is<Shuffle>(part.op);
  };
  parts.erase(std::find_if_not(parts.begin() + 1, parts.end(), moves), parts.end());
  parts.back().stored = true;
  parts.back().form = Form::kPlain;
  const bool gathers = parts.size() > 2 || fused.window(0).time_taps() > 1;
  return gathers && parts.front().form == Form::kPlain ? std::optional(fused) : std::nullopt;
}

// Each pixel of an output in bands stands for its whole band, so the corners are enough.
int Samples(const Fused& fused) { return BandRows(fused.parts.back().form) > 0 ? 1 : 4; }

}  // namespace

absl::Status SelfCheck(OperatorSet& set, const Fused& fused) {
  const int frames = std::min(2, set.RequirementsOf(fused).most_frames);
  // Larger than the window, so that one that shifts inward does.
  int side = 1;
  for (const int part : fused.inputs()) side = std::max(side, fused.window(part).space_taps());
  const int band = std::max(BandRows(fused.parts.front().form), BandRows(fused.parts.back().form));
  const Extent extent = {std::max({5, side + 2, band + 1}), std::max(9, side + 6)};
  OpCase test = {.fused = fused, .shape = {frames, extent}, .sampled_pixels = Samples(fused)};
  if (fused.tile_frames() > 0) {
    // A clip's first frame takes another path.
    test.shape.frames = 1;
    RETURN_IF_ERROR(CheckOperator(set, test));
    test.shape.frames = fused.tile_frames();
  }
  RETURN_IF_ERROR(CheckOperator(set, test));

  // Once more for the movement of data alone, which must be exact.
  const std::optional<Fused> movement = DataMovement(fused);
  if (!movement || !set.CanRun(*movement).ok()) return absl::OkStatus();
  test.fused = *movement;
  test.copy_filter = true;
  test.absent_history = 1;
  return CheckOperator(set, test);
}

absl::Status SelfCheckAt(OperatorSet& set, const Fused& fused, LaunchShape shape) {
  return CheckPickedKernel(set, {.fused = fused, .shape = shape, .sampled_pixels = Samples(fused)});
}

}  // namespace vaestream
