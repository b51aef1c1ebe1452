#ifndef VAESTREAM_KERNELS_OPS_ACTIVATION_H_
#define VAESTREAM_KERNELS_OPS_ACTIVATION_H_

#include <string>

#include "absl/status/statusor.h"
#include "kernels/ops/operands.h"

namespace vaestream {

// x * sigmoid(x), for each value.
struct Silu {
  static constexpr int kInputs = 1;

  static std::string Describe() { return "silu"; }
  static absl::StatusOr<ValueShape> Shape(Shapes inputs) { return inputs[0]; }
  static Channels Reference(const Operands& operands, PixelIndex at);
  auto operator<=>(const Silu&) const = default;
};

// silu(gate) * up, where the input holds each pixel's gate and then its up.
struct SwiGlu {
  static constexpr int kInputs = 1;

  static std::string Describe() { return "swiglu"; }
  static absl::StatusOr<ValueShape> Shape(Shapes inputs);
  static Channels Reference(const Operands& operands, PixelIndex at);
  auto operator<=>(const SwiGlu&) const = default;
};

}  // namespace vaestream

#endif  // VAESTREAM_KERNELS_OPS_ACTIVATION_H_
