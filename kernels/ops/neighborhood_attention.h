#ifndef VAESTREAM_KERNELS_OPS_NEIGHBORHOOD_ATTENTION_H_
#define VAESTREAM_KERNELS_OPS_NEIGHBORHOOD_ATTENTION_H_

#include <string>

#include "absl/status/statusor.h"
#include "kernels/ops/operands.h"
#include "kernels/ops/window.h"

namespace vaestream {

// softmax(q k^T) v for each head, over the keys in a box round each query. The box shifts inward at
// every edge, and shrinks only where the frame is smaller than it. The first input holds each
// pixel's k and then its v. The second holds q, already scaled.
struct NeighborhoodAttention {
  static constexpr int kInputs = 2;
  static constexpr int kMostTaps = 13;

  int channels = 0;
  int head_size = 0;
  Window window;

  std::string Describe() const;
  absl::StatusOr<ValueShape> Shape(Shapes inputs) const;
  double Flops(Extent extent) const;
  Channels Reference(const Operands& operands, PixelIndex at) const;
  auto operator<=>(const NeighborhoodAttention&) const = default;
};

// INVALID_ARGUMENT unless `channels` are whole heads, of a size that the sets have kernels for.
absl::Status CheckHeads(int channels, int head_size);

}  // namespace vaestream

#endif  // VAESTREAM_KERNELS_OPS_NEIGHBORHOOD_ATTENTION_H_
