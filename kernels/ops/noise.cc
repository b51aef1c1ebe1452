#include "kernels/ops/noise.h"

#include <cmath>
#include <numbers>

namespace vaestream {

absl::StatusOr<ValueShape> Noise::Shape(Shapes inputs) {
  ValueShape shape = inputs[0];
  shape.channels = kChannels;
  return shape;
}

Channels Noise::Reference(const Operands& operands, PixelIndex at) {
  const auto [height, width] = operands.extent.Scaled(kPatch);
  const uint64_t frame = operands.first_frame + at.frame;
  Channels pixel;
  for (int colour = 0; colour < 3; ++colour) {
    for (int x = at.x * kPatch; x < (at.x + 1) * kPatch; ++x) {
      for (int y = at.y * kPatch; y < (at.y + 1) * kPatch; ++y) {
        const uint64_t index = ((frame * height + y) * width + x) * 3 + colour;
        uint64_t bits = operands.seed + (index + 1) * 0x9E3779B97F4A7C15;
        bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
        bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
        bits ^= bits >> 31;
        const double radius =
            std::sqrt(-2 * std::log(static_cast<double>((bits >> 40) + 1) * 0x1p-24));
        const double turn = static_cast<double>(bits & 0xFFFFFF) * 0x1p-24;
        pixel.push_back(radius * std::cos(2 * std::numbers::pi * turn));
      }
    }
  }
  return pixel;
}

}  // namespace vaestream
