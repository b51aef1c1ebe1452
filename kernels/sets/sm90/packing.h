// The layout in which the kernels stream a filter, so that each step is one plain copy.
#ifndef VAESTREAM_KERNELS_SETS_SM90_PACKING_H_
#define VAESTREAM_KERNELS_SETS_SM90_PACKING_H_

#include <cstddef>
#include <span>

#include "formats/dtype.h"
#include "kernels/sets/sm90/conv_params.h"

namespace vaestream::sm90 {

// A lane holds columns 8j + 2q + e of a product, where q is its quarter. Of each 32, those are made
// to be filters 8q + 2j + e, so that it can store 16 bytes at once.
constexpr int FilterOfColumn(int column) {
  return column / 32 * 32 + column % 8 / 2 * 8 + column % 32 / 8 * 2 + column % 2;
}

// The 64-byte swizzle exchanges a row's four vectors according to bits 1 and 2 of its index.
constexpr int SwizzledVector(int row, int vector) { return vector ^ (row / 2 % 4); }

// A filter of [filters, time taps, taps, channels], in a 16-bit type, packed as
// [time tap, channel block, tap, column, kRowBytes].
struct Packing {
  int filters = 0;
  int columns = 0;  // At least `filters`, and a multiple of 32.
  int time_taps = 1;
  int taps = 1;
  int channels = 0;

  int channel_blocks() const { return CeilDiv(2 * channels, kRowBytes); }
  size_t bytes() const { return size_t{kRowBytes} * columns * taps * channel_blocks() * time_taps; }

  // Leaves the padding of `packed` as it is.
  void Pack(std::span<const float> filter, DType dtype, std::span<std::byte> packed) const;
};

}  // namespace vaestream::sm90

#endif  // VAESTREAM_KERNELS_SETS_SM90_PACKING_H_
