#include "kernels/ops/norm.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace vaestream {

absl::StatusOr<ValueShape> Norm::Shape(Shapes inputs) const {
  if (epsilon >= 0 && std::isfinite(epsilon)) return inputs[0];
  return absl::InvalidArgumentError("its epsilon must be finite and not negative");
}

Channels Norm::Reference(const Operands& operands, PixelIndex at) const {
  Channels pixel = operands.read(0, at);
  const double squares = std::inner_product(pixel.begin(), pixel.end(), pixel.begin(), 0.0);
  const double length = std::max<double>(std::sqrt(squares + epsilon), kLeastLength);
  for (size_t c = 0; c < pixel.size(); ++c) pixel[c] *= operands.weights.gamma[c] / length;
  return pixel;
}

}  // namespace vaestream
