#include "kernels/forms/winograd.h"

#include <algorithm>
#include <cmath>

#include "absl/status/status_macros.h"

namespace vaestream {
namespace {

double AbsoluteSum(std::span<const double> row) {
  double total = 0;
  for (const double value : row) total += std::abs(value);
  return total;
}

// Divides `row` by `total`, or by the sum of its absolute values if that is more, and returns that.
double Normalize(std::span<double> row, double total = 0) {
  total = std::max(total, AbsoluteSum(row));
  for (double& value : row) value /= total;
  return total;
}

// Writes the coefficients of the polynomial with these roots, from the constant up, over zeros.
void FromRoots(std::span<const double> roots, double* polynomial) {
  polynomial[0] = 1;
  for (const double root : roots) {
    for (auto i = std::ssize(roots); i >= 0; --i) {
      polynomial[i] = (i > 0 ? polynomial[i - 1] : 0) - root * polynomial[i];
    }
  }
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
    std::vector<double> others = nodes;
    double weight = 1;
    if (j < last) {
      others.erase(others.begin() + j);
      for (const double other : others) weight /= nodes[j] - other;
    }
    FromRoots(others, input[j]);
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

// Points 1 to 3 write inputs 2 to 4 as a sum of three geometric sequences, and each of those takes
// one product. Points 0, 4 and 5 are how far inputs 0, 1 and 5 lie from that sum. They meet plain
// taps: the first and the last one each, and point 4 two.
Winograd Winograd::ShortReach() {
  // These round as well as F(4,3)'s nodes do.
  constexpr double kPair = 0.85, kSingle = 2.2;
  constexpr double kNodes[] = {kPair, -kPair, kSingle};
  Winograd form;
  double weights[3];
  for (int i = 0; i < 3; ++i) {
    const double others[] = {kNodes[(i + 1) % 3], kNodes[(i + 2) % 3]};
    double* row = form.input[i + 1];
    FromRoots(others, row + 2);
    for (int t = 2; t < 5; ++t) row[t] /= (kNodes[i] - others[0]) * (kNodes[i] - others[1]);
    weights[i] = AbsoluteSum(form.input[i + 1]);
  }
  // Opposite points share a scale, so that their outputs differ only in sign.
  weights[0] = weights[1] = std::max(weights[0], weights[1]);
  for (int i = 0; i < 3; ++i) {
    for (int tap = 0; tap < 3; ++tap) form.filter[i + 1][tap] = std::pow(kNodes[i], tap);
    const double weight = Normalize(form.input[i + 1], weights[i]) * Normalize(form.filter[i + 1]);
    for (int t = 0; t < 4; ++t) form.output[t][i + 1] = weight * std::pow(kNodes[i], t - 2);
  }

  FromRoots({{kPair, -kPair, kSingle, -kSingle}}, form.input[0]);
  FromRoots(kNodes, form.input[4] + 1);
  FromRoots(kNodes, form.input[5] + 2);
  for (const int point : {0, 4, 5}) Normalize(form.input[point]);
  const auto meet = [&](int product, int input, int tap) {
    form.filter[product][tap] = 1;
    form.output[input - tap][product] = 1 / form.input[PointOf(product)][input];
  };
  meet(0, 0, 0);
  meet(4, 1, 0);
  meet(5, 5, 2);
  meet(6, 1, 1);
  return form;
}

Winograd Winograd::AlongTime(Form form) {
  return form == Form::kShortReach4 ? ShortReach() : Winograd(TileFrames(form));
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

std::vector<float> PointFilter(const Conv& conv, std::span<const float> filter, Form form,
                               int product) {
  std::vector<float> mixed(filter.size() / 3);
  MixTaps(filter, Winograd::AlongTime(form).filter[product], PointConv(conv).filter_size(), mixed);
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
