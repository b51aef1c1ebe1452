#include "formats/convert.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <memory>
#include <vector>

namespace vaestream {
namespace {

// Replaces the array's data with `size` bytes that `fill` writes.
template <typename Fill>
void Rewrite(Array& array, size_t size, Fill fill) {
  std::shared_ptr<char[]> copy(new char[size]);
  fill(copy.get());
  array.data = {copy.get(), size};
  array.copy = std::move(copy);
}

float Fp8ToFloat(Fp8 kind, int bits) {
  // The FNUZ kinds spend negative zero on their only NaN, and have a bias that is larger by one.
  const bool fnuz = kind == Fp8::kE4m3Fnuz || kind == Fp8::kE5m2Fnuz;
  const int fraction_bits = kind == Fp8::kE4m3 || kind == Fp8::kE4m3Fnuz ? 3 : 2;
  const int bias = (1 << (6 - fraction_bits)) - (fnuz ? 0 : 1);
  const int magnitude = bits & 0x7f;
  if (fnuz ? bits == 0x80 : magnitude > (kind == Fp8::kE4m3 ? 0x7e : 0x7c)) return NAN;
  const int exponent = magnitude >> fraction_bits;
  const int one = 1 << fraction_bits;
  float value = std::ldexp(static_cast<float>(magnitude % one + (exponent > 0 ? one : 0)),
                           std::max(exponent, 1) - bias - fraction_bits);
  if (kind == Fp8::kE5m2 && magnitude == 0x7c) value = INFINITY;
  return bits == magnitude ? value : -value;
}

}  // namespace

void WidenFp8(Fp8 kind, Array& array) {
  std::array<float, 256> values{};
  for (int bits = 0; bits < values.size(); ++bits) values[bits] = Fp8ToFloat(kind, bits);
  std::array<uint16_t, 256> table{};
  FromFloats(values, DType::kBf16, table.data());
  Rewrite(array, 2 * array.data.size(), [&](char* out) {
    for (const unsigned char bits : array.data) {
      std::memcpy(out, &table[bits], 2);
      out += 2;
    }
  });
  array.dtype = DType::kBf16;
}

void SwapBytes(Array& array) {
  const size_t last_byte = ByteSize(*array.dtype) - 1;
  Rewrite(array, array.data.size(), [&](char* out) {
    for (size_t i = 0; i < array.data.size(); ++i) out[i] = array.data[i ^ last_byte];
  });
}

void Gather(std::span<const int64_t> strides, int64_t element_bytes, Array& array) {
  const int64_t size = *CheckedBytes(array.shape, element_bytes);
  Rewrite(array, size, [&](char* out) {
    std::vector<int64_t> index(strides.size());
    int64_t from = 0;
    for (int64_t to = 0; to < size; to += element_bytes) {
      std::memcpy(out + to, array.data.data() + from * element_bytes, element_bytes);
      for (size_t axis = index.size(); axis-- > 0;) {
        if (index[axis] + 1 < array.shape[axis]) {
          ++index[axis];
          from += strides[axis];
          break;
        }
        from -= index[axis] * strides[axis];
        index[axis] = 0;
      }
    }
  });
}

}  // namespace vaestream
