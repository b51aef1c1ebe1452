// The Hadamard matrices behind Form::kInt8. Plain enough for nvcc to include.
//
// A pixel's channel is ((i * lanes + lane) * 4 + j) * 2 + e, for i below `vectors`. Its matrix is
// the Kronecker product of Sylvester's over e and over the lane, and one of order 4 * vectors over
// 4i + j. That is Paley's for 12, 20 and 28, and Sylvester's for a power of two. So a GPU thread
// that holds `vectors` runs of 8 channels exchanges values only in Sylvester's butterflies.
#ifndef VAESTREAM_KERNELS_FORMS_HADAMARD_H_
#define VAESTREAM_KERNELS_FORMS_HADAMARD_H_

#include <cstdint>

namespace vaestream {

struct HadamardShape {
  int vectors = 0;  // 0 if the width has no such matrix.
  int lanes = 0;    // A power of two, up to 32.

  static constexpr HadamardShape Of(int channels) {
    constexpr int kChoices[] = {3, 5, 7, 2, 4};
    for (const int vectors : kChoices) {
      for (int lanes = 1; lanes <= 32; lanes *= 2) {
        if (8 * vectors * lanes == channels) return {vectors, lanes};
      }
    }
    return {};
  }
};

// 1 if `value` is a square modulo the prime, 0 if it is a multiple of it, and otherwise -1.
constexpr int Legendre(int value, int prime) {
  value = (value % prime + prime) % prime;
  for (int root = 1; root < prime; ++root) {
    if (root * root % prime == value) return 1;
  }
  return value == 0 ? 0 : -1;
}

// Paley's first construction for orders 12 and 20, and his second for 28.
constexpr bool PaleyIsNegative(int order, int row, int column) {
  if (order != 28) {
    if (row == 0 || row == column) return false;
    return column == 0 || Legendre(column - row, order - 1) < 0;
  }
  const int i = row / 2;
  const int j = column / 2;
  if (i == j) return row % 2 + column % 2 > 0;
  return (i > 0 && j > 0 && Legendre(j - i, 13) < 0) != (row % 2 + column % 2 == 2);
}

// Bit c is set where column c of the row is -1.
constexpr uint32_t PaleyRow(int order, int row) {
  uint32_t bits = 0;
  for (int column = 0; column < order; ++column) {
    bits |= static_cast<uint32_t>(PaleyIsNegative(order, row, column)) << column;
  }
  return bits;
}

}  // namespace vaestream

#endif  // VAESTREAM_KERNELS_FORMS_HADAMARD_H_
