#include "kernels/forms/quantize.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>

namespace vaestream {
namespace {

constexpr int kLargestOrder = 28;

// Sylvester's transform over one bit of the channel's number.
void Butterflies(std::span<float> pixel, int bit) {
  for (size_t first = 0; first < pixel.size(); first += size_t{2} * bit) {
    for (size_t c = first; c < first + bit; ++c) {
      const float other = pixel[c + bit];
      pixel[c + bit] = pixel[c] - other;
      pixel[c] += other;
    }
  }
}

void Paley(std::span<float> pixel, HadamardShape shape, bool transposed) {
  static constexpr auto kRows = [] {
    std::array<std::array<uint32_t, kLargestOrder>, 3> rows = {};
    for (int order = 12; order <= kLargestOrder; order += 8) {
      for (int row = 0; row < order; ++row) rows[(order - 12) / 8][row] = PaleyRow(order, row);
    }
    return rows;
  }();
  const int order = 4 * shape.vectors;
  const auto& rows = kRows[(order - 12) / 8];
  for (int group = 0; group < 2 * shape.lanes; ++group) {
    const auto at = [&](int r) -> float& {
      return pixel[(r / 4 * shape.lanes + group / 2) * 8 + r % 4 * 2 + group % 2];
    };
    std::array<float, kLargestOrder> sums = {};
    for (int c = 0; c < order; ++c) {
      const float signed_value[] = {at(c), -at(c)};
      for (int r = 0; r < order; ++r) {
        sums[r] += signed_value[(transposed ? rows[c] >> r : rows[r] >> c) & 1];
      }
    }
    for (int r = 0; r < order; ++r) at(r) = sums[r];
  }
}

}  // namespace

void Rotate(std::span<float> pixel, bool inverse) {
  const int channels = static_cast<int>(pixel.size());
  if (std::has_single_bit(pixel.size())) {
    for (int bit = 1; bit < channels; bit *= 2) Butterflies(pixel, bit);
  } else {
    const HadamardShape shape = HadamardShape::Of(channels);
    Butterflies(pixel, 1);
    for (int bit = 8; bit < 8 * shape.lanes; bit *= 2) Butterflies(pixel, bit);
    Paley(pixel, shape, inverse);
  }
  const float scale = 1 / std::sqrt(static_cast<float>(channels));
  for (float& value : pixel) value *= scale;
}

void QuantizePixel(std::span<float> pixel, const float* gain, int8_t* levels) {
  for (size_t c = 0; c < pixel.size(); ++c) pixel[c] *= gain[c];
  Rotate(pixel);
  for (const float value : pixel) {
    const float level = std::fmin(std::fmax(value, -kTopLevel), kTopLevel);
    *levels++ = static_cast<int8_t>(std::lrint(level));
  }
}

QuantizedFilter QuantizeFilter(const Conv& conv, const Weights& weights,
                               std::span<const float> input_gain) {
  QuantizedFilter quantized = {weights.filter, std::vector<float>(conv.out_channels)};
  const int64_t size = conv.filter_size();
#pragma omp parallel for if (weights.filter.size() > 1 << 16)
  for (int64_t f = 0; f < conv.out_channels; ++f) {
    const std::span<float> filter = std::span(quantized.levels).subspan(f * size, size);
    for (int64_t first = 0; first < size; first += conv.in_channels) {
      for (int c = 0; c < conv.in_channels; ++c) filter[first + c] /= input_gain[c];
      Rotate(filter.subspan(first, conv.in_channels));
    }
    float scale = std::max(std::abs(weights.bias[f]) * 0x1p-30F, std::numeric_limits<float>::min());
    for (const float value : filter) scale = std::max(scale, std::abs(value) / kTopLevel);
    for (float& value : filter) value = std::rint(value / scale);
    quantized.scale[f] = scale;
  }
  return quantized;
}

}  // namespace vaestream
