#include "kernels/ops/add.h"

#include <algorithm>

#include "absl/strings/str_format.h"

namespace vaestream {

absl::StatusOr<ValueShape> Add::Shape(Shapes inputs) {
  if (inputs[0] == inputs[1]) return inputs[0];
  const auto text = [](const ValueShape& shape) {
    return absl::StrFormat("%dT%+d frames of %d channels at scale %d", shape.rate, shape.offset,
                           shape.channels, shape.scale);
  };
  return absl::InvalidArgumentError(
      absl::StrFormat("it cannot add %s to %s", text(inputs[1]), text(inputs[0])));
}

Channels Add::Reference(const Operands& operands, PixelIndex at) {
  Channels sum = operands.read(0, at);
  std::ranges::transform(sum, operands.read(1, at), sum.begin(), std::plus());
  return sum;
}

}  // namespace vaestream
