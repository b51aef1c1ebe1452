#include "kernels/ops/activation.h"

#include <cmath>

namespace vaestream {

Channels Silu::Reference(const Operands& operands, PixelIndex at) {
  Channels pixel = operands.read(0, at);
  for (double& value : pixel) value /= 1 + std::exp(-value);
  return pixel;
}

absl::StatusOr<ValueShape> SwiGlu::Shape(Shapes inputs) {
  ValueShape shape = inputs[0];
  shape.channels /= 2;
  return shape;
}

Channels SwiGlu::Reference(const Operands& operands, PixelIndex at) {
  const Channels& both = operands.read(0, at);
  Channels pixel = Silu::Reference(operands, at);
  pixel.resize(both.size() / 2);
  for (size_t c = 0; c < pixel.size(); ++c) pixel[c] *= both[pixel.size() + c];
  return pixel;
}

}  // namespace vaestream
