#include "kernels/forms/winograd.h"

#include <algorithm>
#include <cmath>

#include "absl/status/status_macros.h"

namespace vaestream {
namespace {

// Divides `row` by the sum of its absolute values, and returns that.
double Normalize(std::span<double> row) {
  double total = 0;
  for (const double value : row) total += std::abs(value);
  for (double& value : row) value /= total;
  return total;
}

// All but the one at infinity. Those for 4 round half as badly as the usual 0, 1, -1, 2, -2.
std::vector<double> FiniteNodes(int outputs) {
  if (outputs == 2) return {0, 1, -1};
  if (outputs == 4) return {0, 2.0 / 3, -2.0 / 3, 1.5, -1.5};
  return {0, 0.5, -0.5, 1, -1, 2, -2};
}

// `filter` is [any, 3 taps, size], and `mixed` is [any, size].
void MixTaps(std::span<const float> filter, const double (&mix)[3], int64_t size,
             std::span<float> mixed) {
#pragma omp parallel for if (mixed.size() > 1 << 16)
  for (int64_t first = 0; first < std::ssize(mixed); first += size) {
    const float* taps = &filter[3 * first];
#pragma omp simd
    for (int64_t i = 0; i < size; ++i) {
      mixed[first + i] = static_cast<float>(mix[0] * taps[i] + mix[1] * taps[size + i] +
                                            mix[2] * taps[2 * size + i]);
    }
  }
}

}  // namespace

Winograd::Winograd(int outputs) {
  const std::vector<double> nodes = FiniteNodes(outputs);
  const int last = outputs + 1;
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
    weight *= Normalize(input[j]);
    for (int i = 0; i < outputs && j > 0 && j < last; ++i) {
      inverse[i][j - 1] = weight * std::pow(nodes[j], i + 1);
    }
    weight *= Normalize(filter[j]);
    for (int t = 0; t < outputs; ++t) output[t][j] = weight * power(t, outputs - 1);
  }
}

Transform Winograd::ForKernels() const {
  Transform transform;
  for (int j = 0; j < kMostPoints; ++j) std::ranges::copy(input[j], transform.input[j]);
  for (int i = 0; i < kMostOutputs; ++i) {
    std::ranges::copy(output[i], transform.output[i]);
    std::ranges::copy(inverse[i], transform.inverse[i]);
  }
  return transform;
}

Conv PointConv(Conv conv) {
  conv.window.past = conv.window.future = 0;
  return conv;
}

std::vector<float> PointFilter(const Conv& conv, std::span<const float> filter, int frames,
                               int point) {
  std::vector<float> mixed(filter.size() / 3);
  MixTaps(filter, Winograd(frames).filter[point], PointConv(conv).filter_size(), mixed);
  return mixed;
}

absl::Status ForEachPlaneFilter(const Conv& conv, std::span<const float> filter, Form form,
                                absl::FunctionRef<absl::Status(std::span<const float>)> visit) {
  const int tile = TileFrames(form);
  const Winograd rows(BandRows(form));
  std::vector<float> of_page(tile > 0 ? filter.size() / 3 : 0);
  const std::span<const float> source = tile > 0 ? of_page : filter;
  std::vector<float> of_plane(source.size() / 3);
  for (int page = 0; page < (tile > 0 ? tile + 2 : 1); ++page) {
    if (tile > 0) {
      MixTaps(filter, Winograd(tile).filter[page], PointConv(conv).filter_size(), of_page);
    }
    for (int plane = 0; plane < PlanesOf(form); ++plane) {
      MixTaps(source, rows.filter[plane], int64_t{3} * conv.in_channels, of_plane);
      RETURN_IF_ERROR(visit(of_plane));
    }
  }
  return absl::OkStatus();
}

}  // namespace vaestream
