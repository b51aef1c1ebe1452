#include "kernels/sets/cpu/epilogue.h"

#include <algorithm>
#include <cmath>
#include <span>
#include <vector>

#include "kernels/forms/quantize.h"
#include "kernels/ops/operands.h"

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

// The pixels of one column in several pages.
class Column {
 public:
  Column(const BandArgs& args, int pages, int rows)
      : rows_(rows), channels_(args.channels), values_(int64_t{pages} * rows * channels_) {}

  std::span<float> at(int page, int row) {
    return {&values_[(int64_t{page} * rows_ + row) * channels_], static_cast<size_t>(channels_)};
  }

 private:
  const int rows_;
  const int channels_;
  std::vector<float> values_;
};

int64_t FrameOffset(const BandArgs& args, int y, int x) {
  return (int64_t{y} * args.extent.width + x) * args.channels;
}

int64_t PlaneOffset(const BandArgs& args, int band, int x) {
  return (int64_t{band} * (args.extent.width + 1) + x) * args.channels;
}

int PagesOfPoints(const BandArgs& args) { return args.frames == 1 ? 1 : args.frames + 2; }

// Adds one pixel of the input, which is in bands, to `sum`.
void AddFromBands(const BandArgs& args, const MixArgs::Pages& pages, PixelIndex at,
                  std::span<float> sum) {
  for (int j = 0; j < PagesOfPoints(args); ++j) {
    const float of_page = args.frames == 1 ? 1 : args.along_time.output[at.frame][j];
    for (int plane = 0; plane < args.rows + 2; ++plane) {
      AddScaled(sum, of_page * args.along_rows.output[at.y % args.rows][plane], pages.in[j],
                plane * args.in_plane + PlaneOffset(args, at.y / args.rows, at.x));
    }
  }
}

// `frames` begin with the two that were kept, unless there is only one.
void StoreBands(const BandArgs& args, const MixArgs::Pages& pages, int x, Column& frames) {
  const int count = PagesOfPoints(args);
  std::vector<float> point(args.channels);
  for (int band = 0; band < CeilDiv(args.extent.height, args.rows); ++band) {
    for (int i = 0; i < count * (args.rows + 2); ++i) {
      const int j = i % count, plane = i / count;
      std::ranges::fill(point, 0);
      for (int k = 0; k < count * (args.rows + 2); ++k) {
        const int t = k % count, y = band * args.rows + k / count - 1;
        if (y < 0 || y >= args.extent.height) continue;
        const float of_frame = count == 1 ? 1 : args.along_time.input[j][t];
        AddScaled(point, of_frame * args.along_rows.input[plane][k / count], frames.at(t, y).data(),
                  0);
      }
      Store(point, pages.normed[j], plane * args.normed_plane + PlaneOffset(args, band, x));
    }
  }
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

void MixColumn(const BandArgs& args, const MixArgs::Pages& pages, int x) {
  const int kept = PagesOfPoints(args) - args.frames;
  Column frames(args, kept + args.frames, args.extent.height);
  for (int y = 0; x < args.extent.width && y < args.extent.height; ++y) {
    const int64_t offset = FrameOffset(args, y, x);
    for (int t = 0; t < kept; ++t) AddScaled(frames.at(t, y), 1, pages.kept[t], offset);
    for (int t = 0; t < args.frames; ++t) {
      const std::span<float> sum = frames.at(kept + t, y);
      std::copy_n(args.bias, args.channels, sum.begin());
      if (args.from_bands) {
        AddFromBands(args, pages, {t, y, x}, sum);
      } else {
        AddScaled(sum, 1, pages.in[t], offset);
      }
      AddScaled(sum, 1, pages.residual[t], offset);
      Store(sum, pages.raw[t], offset);
      if (args.norm != NormMode::kNone) {
        Normalize(sum, args.gamma, args.norm, args.epsilon, sum.data());
      }
      if (!args.to_bands) Store(sum, pages.normed[t], offset);
    }
    for (int t = 0; t < kept; ++t) Store(frames.at(args.frames + t, y), pages.kept[t], offset);
  }
  if (args.to_bands) StoreBands(args, pages, x, frames);
}

}  // namespace vaestream
