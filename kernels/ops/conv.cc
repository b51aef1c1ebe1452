#include "kernels/ops/conv.h"

#include <algorithm>
#include <numeric>

#include "absl/strings/str_format.h"

namespace vaestream {

std::string Conv::Describe() const {
  constexpr const char* kPaddings[] = {"zeros", "repeat", "reflect", "shift"};
  std::string text = absl::StrFormat("conv%dx%dx%d %d>%d", window.time_taps(), window.space_taps(),
                                     window.space_taps(), in_channels, out_channels);
  if (window.halo == 0 || window.space == Padding::kZeros) return text;
  return text + " " + kPaddings[static_cast<int>(window.space)];
}

absl::StatusOr<ValueShape> Conv::Shape(Shapes inputs) const {
  if (inputs[0].channels != in_channels) {
    return absl::InvalidArgumentError(
        absl::StrFormat("its input has %d channels", inputs[0].channels));
  }
  if (std::min({window.past, window.future, window.halo}) < 0 ||
      std::max(window.time_taps(), window.space_taps()) > kMaxFrames) {
    return absl::InvalidArgumentError(
        absl::StrFormat("a window has from 1 to %d taps along each axis", kMaxFrames));
  }
  if (window.space == Padding::kShift) {
    return absl::InvalidArgumentError("a convolution's window cannot shift in space");
  }
  ValueShape shape = inputs[0];
  shape.channels = out_channels;
  return shape;
}

double Conv::Flops(Extent extent) const {
  return 2.0 * static_cast<double>(extent.pixels()) * out_channels *
         static_cast<double>(filter_size());
}

Channels Conv::Reference(const Operands& operands, PixelIndex at) const {
  const Weights& weights = operands.weights;
  Channels sum(weights.bias.begin(), weights.bias.end());
  const int side = window.space_taps();
  for (int tap = 0; tap < window.time_taps() * side * side; ++tap) {
    const auto y = window.SourcePixel(at.y, tap / side % side, operands.extent.height);
    const auto x = window.SourcePixel(at.x, tap % side, operands.extent.width);
    if (!y || !x) continue;
    const Channels& pixel = operands.read(
        0, {at.frame + tap / (side * side), static_cast<int>(*y), static_cast<int>(*x)});
#pragma omp parallel for if (out_channels * pixel.size() > 1 << 16)
    for (int c = 0; c < out_channels; ++c) {
      const float* filter = &weights.filter[c * filter_size() + int64_t{tap} * in_channels];
      sum[c] += std::transform_reduce(pixel.begin(), pixel.end(), filter, 0.0);
    }
  }
  return sum;
}

}  // namespace vaestream
