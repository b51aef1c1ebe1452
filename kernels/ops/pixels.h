#ifndef VAESTREAM_KERNELS_OPS_PIXELS_H_
#define VAESTREAM_KERNELS_OPS_PIXELS_H_

#include <string>

#include "absl/status/statusor.h"
#include "kernels/ops/operands.h"

namespace vaestream {

// A graph's last operator: RGB, clamped to [-1, 1], in the session's pixel format. Each input pixel
// becomes `patch` by `patch` pixels, and its channels are laid out as [colour, column, row].
struct Pixels {
  static constexpr int kInputs = 1;

  int patch = 1;

  std::string Describe() const { return patch > 1 ? "patches" : "pixels"; }
  absl::StatusOr<ValueShape> Shape(Shapes inputs) const;
  Channels Reference(const Operands& operands, PixelIndex at) const;
  auto operator<=>(const Pixels&) const = default;
};

}  // namespace vaestream

#endif  // VAESTREAM_KERNELS_OPS_PIXELS_H_
