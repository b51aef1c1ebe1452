#include "kernels/ops/rope.h"

#include <algorithm>
#include <cmath>
#include <complex>
#include <numeric>

#include "absl/strings/str_format.h"
#include "kernels/ops/neighborhood_attention.h"

namespace vaestream {

std::string QkNormRope::Describe() const {
  return absl::StrFormat("qk_norm_rope %dx%d", rotated / std::max(head_size, 1), head_size);
}

absl::StatusOr<ValueShape> QkNormRope::Shape(Shapes inputs) const {
  if (absl::Status heads = CheckHeads(rotated, head_size); !heads.ok()) return heads;
  if (rotated > inputs[0].channels || inputs[0].channels % head_size != 0) {
    return absl::InvalidArgumentError(
        absl::StrFormat("its input has %d channels", inputs[0].channels));
  }
  if (time_channels < 0 || time_channels > head_size || (head_size - time_channels) % 4 != 0) {
    return absl::InvalidArgumentError("each axis must get whole pairs of a head's channels");
  }
  return inputs[0];
}

Channels QkNormRope::Reference(const Operands& operands, PixelIndex at) const {
  Channels pixel = operands.read(0, at);
  const std::pair<int, int64_t> axes[] = {{time_channels, operands.first_frame + at.frame},
                                          {side_channels(), at.y},
                                          {side_channels(), at.x}};
  for (double* head = pixel.data(); head < pixel.data() + rotated; head += head_size) {
    const double squares = std::inner_product(head, head + head_size, head, 0.0);
    const double length = std::max<double>(std::sqrt(squares + epsilon), kLeastLength);
    for (int c = 0; c < head_size; ++c) head[c] *= operands.weights.gamma[c] / length;
    double* pair = head;
    for (const auto& [channels, position] : axes) {
      for (int i = 0; i < channels; i += 2, pair += 2) {
        const double angle = static_cast<double>(position) * std::pow(1e4, -1.0 * i / channels);
        const std::complex turned = std::complex(pair[0], pair[1]) * std::polar(1.0, angle);
        pair[0] = turned.real();
        pair[1] = turned.imag();
      }
    }
  }
  return pixel;
}

}  // namespace vaestream
