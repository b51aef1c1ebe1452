#include "kernels/sets/cpu/epilogue.h"

#include <algorithm>
#include <cmath>
#include <span>

#include "kernels/forms/quantize.h"

namespace vaestream {
namespace {

// `normed` may be `sum`.
void Normalize(std::span<const float> sum, const float* gamma, NormMode norm, float epsilon,
               float* normed) {
  float squares = 0;
  for (const float value : sum) squares += value * value;
  const float scale = 1 / std::max(std::sqrt(squares + epsilon), kLeastLength);
#pragma omp simd
  for (size_t c = 0; c < sum.size(); ++c) normed[c] = sum[c] * scale * gamma[c];
  if (norm != NormMode::kSilu) return;
  // The calls have a loop of their own, so that the divisions can be vectorized.
  float powers[kWidestForm];
  for (size_t first = 0; first < sum.size(); first += kWidestForm) {
    const size_t count = std::min<size_t>(kWidestForm, sum.size() - first);
    float* values = normed + first;
    for (size_t c = 0; c < count; ++c) powers[c] = std::exp(-values[c]);
#pragma omp simd
    for (size_t c = 0; c < count; ++c) values[c] /= 1 + powers[c];
  }
}

// Adds `weight` times the pixel at `offset` of `page`, if there is one.
void AddScaled(std::span<float> sum, float weight, const void* page, int64_t offset) {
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
  float* normed =
      args.int8_gain != nullptr || args.norm == NormMode::kNone ? unrounded : in_page(frame.normed);
  const std::span<float> sum(frame.raw != nullptr ? in_page(frame.raw) : normed, args.channels);
  if (residual != nullptr) {
#pragma omp simd
    for (size_t c = 0; c < sum.size(); ++c) sum[c] = in[c] + frame.bias[c] + residual[offset + c];
  } else {
#pragma omp simd
    for (size_t c = 0; c < sum.size(); ++c) sum[c] = in[c] + frame.bias[c];
  }
  if (args.norm == NormMode::kNone) return;
  Normalize(sum, args.gamma, args.norm, args.epsilon, normed);
  if (args.int8_gain != nullptr) {
    QuantizePixel({normed, sum.size()}, args.int8_gain,
                  static_cast<int8_t*>(frame.normed) + offset);
  }
}

void MixPixel(const MixArgs& args, const MixArgs::Pages& pages, int64_t pixel) {
  const int64_t offset = pixel * args.channels;
  const int points = args.frames + 2;
  float rows[MixArgs::kFrames + 1][kWidestForm];
  const auto row = [&](int t) { return std::span<float>(rows[t], args.channels); };
  for (int t = 0; t < args.frames; ++t) {
    std::copy_n(args.bias, args.channels, rows[t]);
    for (int j = 0; j < points; ++j) AddScaled(row(t), args.before[t][j], pages.in[j], offset);
    AddScaled(row(t), 1, pages.residual[t], offset);
  }
  for (int t = 0; t < args.frames; ++t) Store(row(t), pages.raw[t], offset);
  if (args.norm == NormMode::kNone) return;
  for (int t = 0; t < args.frames; ++t)
    Normalize(row(t), args.gamma, args.norm, args.epsilon, rows[t]);
  const std::span<float> point = row(args.frames);
  for (int j = 0; j < points; ++j) {
    std::ranges::fill(point, 0);
    for (int t = 0; t < 2; ++t) AddScaled(point, args.after[j][t], pages.kept[t], offset);
    for (int t = 0; t < args.frames; ++t) AddScaled(point, args.after[j][t + 2], rows[t], 0);
    Store(point, pages.normed[j], offset);
  }
  for (int t = 0; t < 2; ++t) Store(row(args.frames - 2 + t), pages.kept[t], offset);
}

}  // namespace vaestream
