#include "kernels/ops/reference.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace vaestream {
namespace {

double Dot(std::span<const float> a, const float* b) {
  return std::transform_reduce(a.begin(), a.end(), b, 0.0, std::plus(),
                               [](double x, double y) { return x * y; });
}

std::vector<double> Convolve(const OpSpec& spec, const OpWeights& weights, OpShape shape,
                             const PixelReader& input, Position at) {
  const Extent extent = shape.extent.Scaled(spec.upsample);
  const int first_filter = at.frame % spec.time_split * spec.out_channels;
  std::vector<double> sum(weights.bias.begin() + first_filter,
                          weights.bias.begin() + first_filter + spec.out_channels);
  const int taps = spec.space_taps;
  for (int tap = 0; tap < spec.time_taps * taps * taps; ++tap) {
    const int y = at.y + tap / taps % taps - taps / 2;
    const int x = at.x + tap % taps - taps / 2;
    if (y < 0 || y >= extent.height || x < 0 || x >= extent.width) continue;
    const std::span<const float> pixel = input(
        {at.frame / spec.time_split + tap / (taps * taps), y / spec.upsample, x / spec.upsample});
#pragma omp parallel for if (spec.out_channels * pixel.size() > 1 << 16)
    for (int c = 0; c < spec.out_channels; ++c) {
      sum[c] += Dot(pixel, &weights.filter[(first_filter + c) * spec.filter_size() +
                                           int64_t{tap} * spec.in_channels]);
    }
  }
  return sum;
}

std::vector<double> Attend(const OpSpec& spec, OpShape shape, const PixelReader& input,
                           Position at) {
  const int width = spec.out_channels;
  const auto token = [&](int i) {
    return input({at.frame, i / shape.extent.width, i % shape.extent.width});
  };
  std::vector<double> scores(shape.extent.pixels());
  for (int i = 0; i < scores.size(); ++i) {
    scores[i] = Dot(input(at).first(width), &token(i)[width]) * spec.attention_scale;
  }
  const double highest = std::ranges::max(scores);
  double total = 0;
  for (double& score : scores) total += score = std::exp(score - highest);
  std::vector<double> sum(width);
  for (int i = 0; i < scores.size(); ++i) {
    const std::span<const float> value = token(i).last(width);
    for (int c = 0; c < width; ++c) sum[c] += scores[i] / total * value[c];
  }
  return sum;
}

std::vector<double> Spread(const OpSpec& spec, const PixelReader& input, Position at) {
  const int side = spec.upsample;
  std::vector<float> repeated;
  for (const float value : input({at.frame / spec.time_split, at.y / side, at.x / side})) {
    repeated.insert(repeated.end(), spec.repeats, value);
  }
  // Seen as [channel, frame, dy, dx].
  repeated.resize(int64_t{spec.out_channels} * spec.time_split * side * side);
  std::vector<double> sum(spec.out_channels);
  for (int c = 0; c < spec.out_channels; ++c) {
    const int frame = c * spec.time_split + at.frame % spec.time_split;
    sum[c] = repeated[(frame * side + at.y % side) * side + at.x % side];
  }
  return sum;
}

}  // namespace

std::vector<double> ReferenceSum(const OpSpec& spec, const OpWeights& weights, OpShape shape,
                                 const PixelReader& input, const PixelReader& residual,
                                 Position at) {
  if (spec.kind == OpKind::kAttention) return Attend(spec, shape, input, at);
  if (spec.kind == OpKind::kSpread) return Spread(spec, input, at);
  std::vector<double> sum = Convolve(spec, weights, shape, input, at);
  if (spec.residual) std::ranges::transform(sum, residual(at), sum.begin(), std::plus());
  return sum;
}

std::vector<double> ReferenceNorm(std::vector<double> sum, std::span<const float> gamma,
                                  Norm norm) {
  const double length = std::sqrt(std::inner_product(sum.begin(), sum.end(), sum.begin(), 0.0));
  for (size_t c = 0; c < sum.size(); ++c) {
    const double value = sum[c] / std::max<double>(length, kNormEpsilon) * gamma[c];
    sum[c] = norm == Norm::kSilu ? value / (1 + std::exp(-value)) : value;
  }
  return sum;
}

}  // namespace vaestream
