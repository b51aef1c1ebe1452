#ifndef VAESTREAM_KERNELS_OPS_SHUFFLE_H_
#define VAESTREAM_KERNELS_OPS_SHUFFLE_H_

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "kernels/ops/operands.h"

namespace vaestream {

// Depth to space and time: each pixel's channels are dealt out to `time` frames of `space` by
// `space` pixels. Each of those places is a phase, counted over [frame, row, column].
struct Shuffle {
  static constexpr int kInputs = 1;

  // How the input's channels are laid out.
  enum class Order : uint8_t { kChannelThenPhase, kPhaseThenChannel };

  int in_channels = 0;
  int out_channels = 0;  // Those for which the input has nothing are zero.
  int time = 1;
  int space = 1;
  int repeats = 1;  // Each input channel is first repeated this often, as by repeat_interleave.
  Order order = Order::kChannelThenPhase;

  // Nearest-neighbour upsampling, which gives every phase the same pixel.
  static Shuffle Nearest(int channels, int factor) {
    return {channels, channels, 1, factor, factor * factor};
  }

  int phases() const { return time * space * space; }
  bool is_nearest() const { return *this == Nearest(in_channels, space); }

  std::string Describe() const;
  absl::StatusOr<ValueShape> Shape(Shapes inputs) const;
  Channels Reference(const Operands& operands, PixelIndex at) const;
  auto operator<=>(const Shuffle&) const = default;
};

}  // namespace vaestream

#endif  // VAESTREAM_KERNELS_OPS_SHUFFLE_H_
