#include "kernels/ops/activation.h"

#include <cmath>

namespace vaestream {

Channels Silu::Reference(const Operands& operands, PixelIndex at) {
  Channels pixel = operands.read(0, at);
  for (double& value : pixel) value /= 1 + std::exp(-value);
  return pixel;
}

}  // namespace vaestream
