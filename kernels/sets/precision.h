#ifndef VAESTREAM_KERNELS_SETS_PRECISION_H_
#define VAESTREAM_KERNELS_SETS_PRECISION_H_

#include <cstdint>
#include <string_view>

#include "formats/dtype.h"

namespace vaestream {

// What --precision chooses. kInt8 is for the large convolutions only.
enum class Precision : uint8_t { kFp32, kFp16, kBf16, kInt8 };

inline constexpr Precision kPrecisions[] = {Precision::kFp32, Precision::kFp16, Precision::kBf16,
                                            Precision::kInt8};

// The type of every frame on a GPU that is not in 8 bits.
constexpr DType GpuDType(Precision precision) {
  if (precision == Precision::kFp32) return DType::kFp32;
  return precision == Precision::kBf16 ? DType::kBf16 : DType::kFp16;
}

inline std::string_view Name(Precision precision) {
  return precision == Precision::kInt8 ? "int8" : Name(GpuDType(precision));
}

}  // namespace vaestream

#endif  // VAESTREAM_KERNELS_SETS_PRECISION_H_
