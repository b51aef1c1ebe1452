#include "formats/dtype.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

namespace vaestream {
namespace {

static_assert(std::endian::native == std::endian::little, "files and the wire are little-endian");

// Drops the lowest `shift` bits, rounding to nearest even.
uint32_t RoundOff(uint32_t bits, int shift) {
  return (bits + (1U << (shift - 1)) - 1 + ((bits >> shift) & 1)) >> shift;
}

float Fp16ToFloat(uint16_t half) {
  const uint32_t magnitude = half & 0x7fffU;
  float value = 0;
  if (magnitude >= 0x7c00) {
    value = magnitude == 0x7c00 ? INFINITY : NAN;
  } else if (magnitude < 0x400) {
    value = static_cast<float>(magnitude) * 0x1p-24F;
  } else {
    value = std::bit_cast<float>((magnitude << 13) + ((127U - 15) << 23));
  }
  // Not a branch, which weights' random signs would mispredict half the time.
  return std::bit_cast<float>(std::bit_cast<uint32_t>(value) | (half & 0x8000U) << 16);
}

uint16_t FloatToFp16(float value) {
  const uint32_t sign = std::signbit(value) ? 0x8000 : 0;
  const float magnitude = std::fabs(value);
  if (std::isnan(value)) return sign | 0x7e00;
  if (magnitude >= 65520) return sign | 0x7c00;
  if (magnitude < 0x1p-14F) return sign | std::lrint(magnitude * 0x1p24F);
  return sign | RoundOff(std::bit_cast<uint32_t>(magnitude) - ((127U - 15) << 23), 13);
}

float Bf16ToFloat(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

uint16_t FloatToBf16(float value) {
  return std::isnan(value) ? 0x7fc0 : RoundOff(std::bit_cast<uint32_t>(value), 16);
}

template <typename Stored, typename Convert>
void Load(const void* bytes, std::span<float> out, Convert convert) {
  for (size_t i = 0; i < out.size(); ++i) {
    Stored stored;
    std::memcpy(&stored, static_cast<const char*>(bytes) + i * sizeof(Stored), sizeof(Stored));
    out[i] = convert(stored);
  }
}

template <typename Convert>
void Store(std::span<const float> values, void* bytes, Convert convert) {
  for (size_t i = 0; i < values.size(); ++i) {
    const auto stored = convert(values[i]);
    std::memcpy(static_cast<char*>(bytes) + i * sizeof(stored), &stored, sizeof(stored));
  }
}

}  // namespace

std::string_view Name(DType dtype) {
  constexpr std::string_view kNames[] = {"fp32", "fp16", "bf16", "fp64"};
  return kNames[static_cast<int>(dtype)];
}

void ToFloats(DType dtype, const void* bytes, std::span<float> out) {
  switch (dtype) {
    case DType::kFp32:
      return Load<float>(bytes, out, [](float v) { return v; });
    case DType::kFp16:
      return Load<uint16_t>(bytes, out, [](uint16_t v) { return Fp16ToFloat(v); });
    case DType::kBf16:
      return Load<uint16_t>(bytes, out, [](uint16_t v) { return Bf16ToFloat(v); });
    case DType::kFp64:
      return Load<double>(bytes, out, [](double v) { return static_cast<float>(v); });
  }
}

bool AllFinite(std::span<const float> values) {
  return std::ranges::all_of(values, [](float value) { return std::isfinite(value); });
}

void FromFloats(std::span<const float> values, DType dtype, void* bytes) {
  switch (dtype) {
    case DType::kFp32:
      return Store(values, bytes, [](float v) { return v; });
    case DType::kFp16:
      return Store(values, bytes, [](float v) { return FloatToFp16(v); });
    case DType::kBf16:
      return Store(values, bytes, [](float v) { return FloatToBf16(v); });
    case DType::kFp64:
      return Store(values, bytes, [](float v) { return static_cast<double>(v); });
  }
}

}  // namespace vaestream
