#ifndef VAESTREAM_KERNELS_OPS_CONV_H_
#define VAESTREAM_KERNELS_OPS_CONV_H_

#include <string>

#include "absl/status/statusor.h"
#include "kernels/ops/operands.h"
#include "kernels/ops/window.h"

namespace vaestream {

// A convolution of stride 1, plus a bias. With an empty window it is a linear layer.
// Weights: `filter` [out_channels, time taps, space taps, space taps, in_channels], and `bias`.
struct Conv {
  static constexpr int kInputs = 1;

  int in_channels = 0;
  int out_channels = 0;
  Window window;

  // The values of one output channel's filter.
  int64_t filter_size() const {
    return int64_t{window.time_taps()} * window.space_taps() * window.space_taps() * in_channels;
  }

  std::string Describe() const;
  absl::StatusOr<ValueShape> Shape(Shapes inputs) const;
  double Flops(Extent extent) const;
  Channels Reference(const Operands& operands, PixelIndex at) const;
  auto operator<=>(const Conv&) const = default;
};

}  // namespace vaestream

#endif  // VAESTREAM_KERNELS_OPS_CONV_H_
