#ifndef VAESTREAM_KERNELS_OPS_ATTENTION_H_
#define VAESTREAM_KERNELS_OPS_ATTENTION_H_

#include <string>

#include "absl/status/statusor.h"
#include "kernels/ops/operands.h"

namespace vaestream {

// softmax(q k^T * scale) v with one head, over all pixels of one frame. Each pixel of the input
// holds its q, k and v end to end.
struct Attention {
  static constexpr int kInputs = 1;

  int channels = 0;
  float scale = 0;

  std::string Describe() const;
  absl::StatusOr<ValueShape> Shape(Shapes inputs) const;
  double Flops(Extent extent) const;
  Channels Reference(const Operands& operands, PixelIndex at) const;
  auto operator<=>(const Attention&) const = default;
};

}  // namespace vaestream

#endif  // VAESTREAM_KERNELS_OPS_ATTENTION_H_
