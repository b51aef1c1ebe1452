#include "kernels/sets/cpu/epilogue.h"

#include <algorithm>
#include <cmath>
#include <span>

#include "kernels/forms/quantize.h"

namespace vaestream {
namespace {

// `normed` may be `sum`.
void Normalize(std::span<const float> sum, const float* gamma, Norm norm, float* normed) {
  float squares = 0;
  for (const float value : sum) squares += value * value;
  const float scale = 1 / std::max(std::sqrt(squares), kNormEpsilon);
  for (size_t c = 0; c < sum.size(); ++c) {
    const float value = sum[c] * scale * gamma[c];
    normed[c] = norm == Norm::kSilu ? value / (1 + std::exp(-value)) : value;
  }
}

// Adds `weight` times the pixel at `offset` of `page`, if there is one.
void Add(std::span<float> sum, float weight, const void* page, int64_t offset) {
  if (page == nullptr || weight == 0) return;
  const float* from = static_cast<const float*>(page) + offset;
#pragma omp simd
  for (size_t c = 0; c < sum.size(); ++c) sum[c] += weight * from[c];
}

void Store(std::span<const float> pixel, void* page, int64_t offset) {
  if (page != nullptr) std::ranges::copy(pixel, static_cast<float*>(page) + offset);
}

}  // namespace

void FinishPixel(const EpilogueArgs& args, const EpilogueArgs::Frame& frame, int64_t pixel) {
  const int64_t offset = pixel * args.channels;
  const float* in = static_cast<const float*>(frame.in) + pixel * args.in_pitch;
  const auto* residual = static_cast<const float*>(frame.residual);
  const auto in_page = [&](void* page) { return static_cast<float*>(page) + offset; };
  float unrounded[kWidestForm];
  float* normed = args.step > 0 || args.norm == Norm::kNone ? unrounded : in_page(frame.normed);
  const std::span<float> sum(frame.raw != nullptr ? in_page(frame.raw) : normed, args.channels);
  for (int c = 0; c < args.channels; ++c) {
    sum[c] = in[c] + frame.bias[c] + (residual != nullptr ? residual[offset + c] : 0);
  }
  if (args.norm == Norm::kNone) return;
  Normalize(sum, args.gamma, args.norm, normed);
  if (args.step > 0) {
    QuantizePixel({normed, sum.size()}, args.step, static_cast<int8_t*>(frame.normed) + offset);
  }
}

void MixPixel(const MixArgs& args, const MixArgs::Tile& tile, int64_t pixel) {
  const int64_t offset = pixel * args.channels;
  const int points = args.frames + 2;
  float rows[MixArgs::kFrames + 1][kWidestForm];
  const auto row = [&](int t) { return std::span<float>(rows[t], args.channels); };
  for (int t = 0; t < args.frames; ++t) {
    std::copy_n(args.bias, args.channels, rows[t]);
    for (int j = 0; j < points; ++j) Add(row(t), args.before[t][j], tile.in[j], offset);
    Add(row(t), 1, tile.residual[t], offset);
  }
  for (int t = 0; t < args.frames; ++t) Store(row(t), tile.raw[t], offset);
  if (args.norm == Norm::kNone) return;
  for (int t = 0; t < args.frames; ++t) Normalize(row(t), args.gamma, args.norm, rows[t]);
  const std::span<float> point = row(args.frames);
  for (int j = 0; j < points; ++j) {
    std::ranges::fill(point, 0);
    for (int t = 0; t < 2; ++t) Add(point, args.after[j][t], tile.kept[t], offset);
    for (int t = 0; t < args.frames; ++t) Add(point, args.after[j][t + 2], rows[t], 0);
    Store(point, tile.normed[j], offset);
  }
  for (int t = 0; t < 2; ++t) Store(row(args.frames - 2 + t), tile.kept[t], offset);
}

}  // namespace vaestream
