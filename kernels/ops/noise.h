#ifndef VAESTREAM_KERNELS_OPS_NOISE_H_
#define VAESTREAM_KERNELS_OPS_NOISE_H_

#include <string>

#include "absl/status/statusor.h"
#include "kernels/ops/operands.h"

namespace vaestream {

// Gaussian noise for every colour of every pixel of the finished frames, laid out as Pixels reads a
// patch. Each value depends only on the session's seed and its place in the clip, by the recipe in
// docs/ltx2.md. The input only gives the frames and their size.
struct Noise {
  static constexpr int kInputs = 1;
  static constexpr int kPatch = 4;
  static constexpr int kChannels = 3 * kPatch * kPatch;

  static std::string Describe() { return "noise"; }
  static absl::StatusOr<ValueShape> Shape(Shapes inputs);
  static Channels Reference(const Operands& operands, PixelIndex at);
  auto operator<=>(const Noise&) const = default;
};

}  // namespace vaestream

#endif  // VAESTREAM_KERNELS_OPS_NOISE_H_
