#ifndef VAESTREAM_KERNELS_OPS_ADD_H_
#define VAESTREAM_KERNELS_OPS_ADD_H_

#include <string>

#include "absl/status/statusor.h"
#include "kernels/ops/operands.h"

namespace vaestream {

// The sum of two values of one shape.
struct Add {
  static constexpr int kInputs = 2;

  static std::string Describe() { return "+residual"; }
  static absl::StatusOr<ValueShape> Shape(Shapes inputs);
  static Channels Reference(const Operands& operands, PixelIndex at);
  auto operator<=>(const Add&) const = default;
};

}  // namespace vaestream

#endif  // VAESTREAM_KERNELS_OPS_ADD_H_
