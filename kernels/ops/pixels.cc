#include "kernels/ops/pixels.h"

#include <algorithm>

#include "absl/strings/str_format.h"

namespace vaestream {

absl::StatusOr<ValueShape> Pixels::Shape(Shapes inputs) const {
  ValueShape shape = inputs[0];
  if (patch != 1 && patch != 2 && patch != 4) {
    return absl::InvalidArgumentError(absl::StrFormat("a patch is 1, 2 or 4 wide, not %d", patch));
  }
  if (shape.channels < 3 * patch * patch) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "its input has %d channels, and a patch needs %d", shape.channels, 3 * patch * patch));
  }
  shape.channels = 3;
  shape.scale *= patch;
  return shape;
}

Channels Pixels::Reference(const Operands& operands, PixelIndex at) const {
  const Channels& values = operands.read(0, {at.frame, at.y / patch, at.x / patch});
  Channels rgb(3);
  for (int c = 0; c < 3; ++c) {
    rgb[c] = std::clamp(values[(c * patch + at.x % patch) * patch + at.y % patch], -1.0, 1.0);
  }
  return rgb;
}

}  // namespace vaestream
