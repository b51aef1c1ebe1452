#ifndef VAESTREAM_KERNELS_OPS_WINDOW_H_
#define VAESTREAM_KERNELS_OPS_WINDOW_H_

#include <compare>
#include <cstdint>
#include <optional>

#include "kernels/device/frames.h"

namespace vaestream {

// The neighbourhood that an operator reads for one output pixel.
struct Window {
  int past = 0;    // Frames before the output's own.
  int future = 0;  // Frames after it. With any, the model looks ahead.
  int halo = 0;    // Pixels on each side, along both axes of a frame.
  Padding time = Padding::kZeros;
  Padding space = Padding::kZeros;

  int time_taps() const { return past + 1 + future; }
  int space_taps() const { return 2 * halo + 1; }

  // The frame that `tap` reads for output frame `at` of a clip of `frames`, or nothing for zeros.
  std::optional<int64_t> SourceFrame(int64_t at, int tap, int64_t frames) const;
  // The same for a row or a column, of which the frame has `size`.
  std::optional<int64_t> SourcePixel(int64_t at, int tap, int64_t size) const;

  auto operator<=>(const Window&) const = default;
};

}  // namespace vaestream

#endif  // VAESTREAM_KERNELS_OPS_WINDOW_H_
