#include "kernels/forms/winograd.h"

#include <algorithm>
#include <cmath>

namespace vaestream {
namespace {

// Divides `row` by the sum of its absolute values, and returns that.
double Normalize(std::span<double> row) {
  double total = 0;
  for (const double value : row) total += std::abs(value);
  for (double& value : row) value /= total;
  return total;
}

}  // namespace

Winograd::Winograd(int frames) {
  // The last point is at infinity. These round half as badly as the usual 0, 1, -1, 2, -2.
  const std::vector<double> nodes = frames == 2
                                        ? std::vector<double>{0, 1, -1}
                                        : std::vector<double>{0, 2.0 / 3, -2.0 / 3, 1.5, -1.5};
  const int last = frames + 1;
  for (int j = 0; j <= last; ++j) {
    // A row of `input` is the polynomial whose roots are the other nodes.
    double* polynomial = input[j];
    polynomial[0] = 1;
    double weight = 1;
    for (int k = 0; k < last; ++k) {
      if (k == j) continue;
      for (int i = last; i >= 0; --i) {
        polynomial[i] = (i > 0 ? polynomial[i - 1] : 0) - nodes[k] * polynomial[i];
      }
      if (j < last) weight /= nodes[j] - nodes[k];
    }
    const auto power = [&](int exponent, int highest) {
      return j < last ? std::pow(nodes[j], exponent) : static_cast<double>(exponent == highest);
    };
    for (int tap = 0; tap < 3; ++tap) filter[j][tap] = power(tap, 2);
    weight *= Normalize(input[j]) * Normalize(filter[j]);
    for (int t = 0; t < frames; ++t) output[t][j] = weight * power(t, frames - 1);
  }
}

Conv PointConv(Conv conv) {
  conv.window.past = conv.window.future = 0;
  return conv;
}

std::vector<float> PointFilter(const Conv& conv, std::span<const float> filter, int frames,
                               int point) {
  const Winograd winograd(frames);
  const double* mix = winograd.filter[point];
  const int64_t size = PointConv(conv).filter_size();
  std::vector<float> mixed(conv.out_channels * size);
#pragma omp parallel for if (mixed.size() > 1 << 16)
  for (int64_t f = 0; f < conv.out_channels; ++f) {
    const float* taps = &filter[f * 3 * size];
    for (int64_t i = 0; i < size; ++i) {
      mixed[f * size + i] = static_cast<float>(mix[0] * taps[i] + mix[1] * taps[size + i] +
                                               mix[2] * taps[2 * size + i]);
    }
  }
  return mixed;
}

}  // namespace vaestream
