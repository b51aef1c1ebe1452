#ifndef VAESTREAM_KERNELS_OPS_NORM_H_
#define VAESTREAM_KERNELS_OPS_NORM_H_

#include <string>

#include "absl/status/statusor.h"
#include "kernels/ops/operands.h"

namespace vaestream {

// x / sqrt(|x|^2 + epsilon) * gamma, over the channels of each pixel. That is RMSNorm once the
// number of channels is folded into gamma and epsilon, which keeps padding channels out of it.
// Weights: `gamma` [channels].
struct Norm {
  static constexpr int kInputs = 1;

  float epsilon = 0;

  static std::string Describe() { return "norm"; }
  absl::StatusOr<ValueShape> Shape(Shapes inputs) const;
  Channels Reference(const Operands& operands, PixelIndex at) const;
  auto operator<=>(const Norm&) const = default;
};

}  // namespace vaestream

#endif  // VAESTREAM_KERNELS_OPS_NORM_H_
