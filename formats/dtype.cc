#include "formats/dtype.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

namespace vaestream {
namespace {

static_assert(std::endian::native == std::endian::little, "files and the wire are little-endian");

constexpr auto kLeastNormalFp16 = std::bit_cast<int32_t>(0x1p-14F);

// Drops the lowest `shift` bits, rounding to nearest even.
uint32_t RoundOff(uint32_t bits, int shift) {
  return (bits + (1U << (shift - 1)) - 1 + ((bits >> shift) & 1)) >> shift;
}

// These two have no branches, so that their loops become vector code: a server converts up to
// billions of weights as it starts.
float Fp16ToFloat(uint16_t half) {
  const int32_t magnitude = half & 0x7fff;
  const bool subnormal = magnitude < 0x400;
  // A subnormal is read with the least normal exponent, whose leading one is then taken off.
  const int32_t exponent = (127 - 15) + subnormal + (magnitude >= 0x7c00) * (255 - 31 - (127 - 15));
  const float value = std::bit_cast<float>((magnitude << 13) + (exponent << 23)) -
                      std::bit_cast<float>(subnormal * kLeastNormalFp16);
  return std::bit_cast<float>(std::bit_cast<uint32_t>(value) | (half & 0x8000U) << 16);
}

uint16_t FloatToFp16(float value) {
  constexpr auto kInfinity = std::bit_cast<int32_t>(INFINITY);
  const auto bits = std::bit_cast<uint32_t>(value);
  const auto whole = static_cast<int32_t>(bits & 0x7fffffff);
  const int32_t magnitude = std::min(whole, std::bit_cast<int32_t>(0x1p16F));
  const int32_t power = std::max(magnitude & kInfinity, kLeastNormalFp16);
  // The last place of this power of two is that of the result, so adding it does the rounding.
  const int32_t large = power + (13 << 23);
  const float sum = std::bit_cast<float>(magnitude) + std::bit_cast<float>(large);
  const int32_t half = ((power - kLeastNormalFp16) >> 13) + (std::bit_cast<int32_t>(sum) - large);
  return (bits >> 16 & 0x8000) | half | (whole > kInfinity) << 9;
}

float Bf16ToFloat(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

uint16_t FloatToBf16(float value) {
  return std::isnan(value) ? 0x7fc0 : RoundOff(std::bit_cast<uint32_t>(value), 16);
}

template <typename Stored, typename Convert>
void Load(const void* bytes, std::span<float> out, Convert convert) {
#pragma omp simd
  for (size_t i = 0; i < out.size(); ++i) {
    Stored stored;
    std::memcpy(&stored, static_cast<const char*>(bytes) + i * sizeof(Stored), sizeof(Stored));
    out[i] = convert(stored);
  }
}

template <typename Convert>
void Store(std::span<const float> values, void* bytes, Convert convert) {
#pragma omp simd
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

[[gnu::target_clones("arch=x86-64-v3", "default"), gnu::flatten]]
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
