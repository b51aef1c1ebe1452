#ifndef VAESTREAM_KERNELS_OPS_ROPE_H_
#define VAESTREAM_KERNELS_OPS_ROPE_H_

#include <string>

#include "absl/status/statusor.h"
#include "kernels/ops/operands.h"

namespace vaestream {

// For each head of the first `rotated` channels: Norm, and then a rotary embedding of the pixel's
// frame, row and column within the clip. Any further channels, such as values, pass unchanged.
//
// A head's adjacent channels are pairs. The first `time_channels` turn with the frame, and the
// rest, in halves, with the row and the column. Of an axis with n channels, pair i turns by
// 10000^(-2i / n) radians for each unit.
// Weights: `gamma` [head_size].
struct QkNormRope {
  static constexpr int kInputs = 1;

  int head_size = 0;
  int time_channels = 0;
  int rotated = 0;
  float epsilon = 0;

  int side_channels() const { return (head_size - time_channels) / 2; }

  std::string Describe() const;
  absl::StatusOr<ValueShape> Shape(Shapes inputs) const;
  Channels Reference(const Operands& operands, PixelIndex at) const;
  auto operator<=>(const QkNormRope&) const = default;
};

}  // namespace vaestream

#endif  // VAESTREAM_KERNELS_OPS_ROPE_H_
