// Floating-point element types and conversions between them on the host.
#ifndef VAESTREAM_FORMATS_DTYPE_H_
#define VAESTREAM_FORMATS_DTYPE_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

namespace vaestream {

enum class DType : uint8_t { kFp32, kFp16, kBf16, kFp64 };

constexpr size_t ByteSize(DType dtype) {
  if (dtype == DType::kFp64) return 8;
  return dtype == DType::kFp32 ? 4 : 2;
}

// "fp32", "fp16", "bf16" or "fp64".
std::string_view Name(DType dtype);

// Reads `out.size()` little-endian values from `bytes`, which need not be aligned.
void ToFloats(DType dtype, const void* bytes, std::span<float> out);

// Whether no value is NaN or infinite.
bool AllFinite(std::span<const float> values);

// Writes `values` to `bytes`, rounding to nearest even. What is too large becomes infinite.
void FromFloats(std::span<const float> values, DType dtype, void* bytes);

}  // namespace vaestream

#endif  // VAESTREAM_FORMATS_DTYPE_H_
