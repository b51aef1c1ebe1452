#include "kernels/selfcheck/seeded_case.h"

#include <algorithm>
#include <cmath>

#include "kernels/forms/quantize.h"
#include "kernels/forms/winograd.h"
#include "kernels/selfcheck/seeded.h"

namespace vaestream {
namespace {

// Frames repeat after this many pixels, so that huge ones need little host memory. It is prime, so
// an index that wraps at a power of two lands on other values.
constexpr int64_t kPeriod = 4099;

// A channel's gain in 8 bits, relative to the first's. The period divides no width or vector.
float RelativeGain(size_t channel) { return 1 - static_cast<float>(channel % 11) / 22; }

// Takes `values` as rotated pixels and rounds them to multiples of `scale`. Returns those levels,
// and leaves the pixels as they were before the rotation.
std::vector<std::byte> RoundToLevels(std::span<float> values, int channels, float scale) {
  std::vector<std::byte> levels(values.size());
#pragma omp parallel for if (values.size() > 1 << 16)
  for (size_t first = 0; first < values.size(); first += channels) {
    for (size_t i = first; i < first + channels; ++i) {
      const auto level = static_cast<int8_t>(std::lrint(values[i] / scale));
      levels[i] = static_cast<std::byte>(level);
      values[i] = static_cast<float>(level) * scale;
    }
    Rotate(values.subspan(first, channels), /*inverse=*/true);
  }
  return levels;
}

Weights ConvWeights(const Conv& conv, bool copies, bool reads_int8) {
  const int64_t size = conv.filter_size();
  const int64_t filters = conv.out_channels;
  if (copies) {
    Weights weights = {std::vector<float>(filters * size), std::vector<float>(filters)};
    for (int64_t f = 0; f < filters; ++f) weights.filter[f * size + f * 7919 % size] = 1;
    return weights;
  }
  const float radius = std::sqrt(3.0F / size);
  Weights weights = {SeededValues(1, filters * size, radius), SeededValues(2, filters, 0.5)};
  // Filters that 8 bits hold exactly, each with a scale of its own, so that no more error is
  // allowed than in fp16.
  for (int64_t f = 0; reads_int8 && f < filters; ++f) {
    const std::span<float> filter = std::span(weights.filter).subspan(f * size, size);
    filter[0] = radius;
    RoundToLevels(filter, conv.in_channels, radius / kTopLevel);
    for (int64_t i = 0; i < size; ++i) {
      filter[i] *= RelativeGain(i % conv.in_channels) * (1 - static_cast<float>(f % 7) / 14);
    }
  }
  return weights;
}

}  // namespace

std::vector<Weights> SeededWeights(const OpCase& test) {
  const std::vector<ValueShape> shapes = test.fused.shapes();
  std::vector<Weights> all;
  for (const Fused::Part& part : test.fused.parts) {
    const int channels = shapes[all.size()].channels;
    Weights& weights = all.emplace_back();
    if (const Conv* conv = std::get_if<Conv>(&part.op)) {
      weights = ConvWeights(*conv, test.copy_filter,
                            test.fused.parts[part.inputs[0]].form == Form::kInt8);
    } else if (const int size = GammaSize(part.op, channels); size > 0) {
      float root = std::sqrt(static_cast<float>(size));
      // Queries of that length would make the softmax so sharp as to magnify their rounding.
      if (Is<QkNormRope>(part.op) && Is<NeighborhoodAttention>(test.fused.parts.back().op))
        root /= 3;
      weights.gamma = SeededValues(3, size, root / 2, root);
    }
    // An output's gains are large enough for some values to be clipped.
    const float gain = kTopLevel / (Is<Input>(part.op) ? test.magnitude : 1.35F);
    for (int c = 0; part.form == Form::kInt8 && c < channels; ++c) {
      weights.int8_gain.push_back(gain * RelativeGain(c));
    }
  }
  return all;
}

SeededJob::SeededJob(const OpCase& test, std::span<const Weights> weights, DType dtype, int index)
    : test_(test),
      weights_(weights),
      dtype_(dtype),
      shapes_(test.fused.shapes()),
      next_seed_(10 + uint64_t{100} * index),
      frames_(shapes_.size()),
      pages_(shapes_.size()),
      unrounded_pages_(shapes_.size()) {
  for (const int part : test.fused.inputs()) SeedInput(part);
  const int last = test.fused.outputs().back();
  for (int t = 0; t < KeptFrames(test.fused.parts[last].form); ++t) {
    kept_pages_.push_back(Store(last, kept_.emplace_back(NewPattern(last)), Form::kPlain));
  }
}

SeededJob::Pattern SeededJob::NewPattern(int part) {
  const int64_t pixels = std::min(extent(part).pixels(), kPeriod);
  return SeededValues(next_seed_++, pixels * shapes_[part].channels, test_.magnitude);
}

SeededJob::PageStart SeededJob::Store(int part, Pattern& pattern, Form form) const {
  if (form == Form::kInt8) {
    const int channels = shapes_[part].channels;
    PageStart levels = RoundToLevels(pattern, channels, 1 / weights_[part].int8_gain.front());
    for (size_t i = 0; i < pattern.size(); ++i) pattern[i] /= RelativeGain(i % channels);
    return levels;
  }
  PageStart bytes(pattern.size() * ByteSize(dtype_));
  FromFloats(pattern, dtype_, bytes.data());
  ToFloats(dtype_, bytes.data(), pattern);
  return bytes;
}

void SeededJob::SeedInput(int part) {
  const Form form = test_.fused.parts[part].form;
  const int frames = test_.shape.frames;
  const int earlier = test_.fused.window(part).time_taps() - 1;
  const bool mixed = IsTile(form, frames);
  // A lone frame of a Winograd form is a clip's first: zeros precede it, and have no pages.
  const int unpaged = earlier + frames - test_.fused.InputPages(part, frames);
  std::vector<Pattern>& patterns = frames_[part];
  patterns.resize(earlier + frames);
  for (int t = unpaged; t < earlier + frames; ++t) {
    if (t >= std::min(test_.absent_history, earlier)) patterns[t] = NewPattern(part);
    if (mixed) continue;
    pages_[part].push_back(Store(part, patterns[t], form));
    if (form == Form::kBands) unrounded_pages_[part].push_back(patterns[t]);
  }
  for (int j = 0; mixed && j < earlier + frames; ++j) {
    const Winograd winograd = Winograd::AlongTime(form);
    Pattern point(patterns.back().size());
    for (size_t t = 0; t < patterns.size(); ++t) {
      const auto weight = static_cast<float>(winograd.input[j][t]);
      for (size_t i = 0; i < patterns[t].size(); ++i) point[i] += weight * patterns[t][i];
    }
    if (BandRows(form) > 0) unrounded_pages_[part].push_back(point);
    pages_[part].push_back(Store(part, point, Form::kPlain));
  }
}

std::vector<std::byte> SeededJob::PlaneRow(int part, int page, int plane, int band) const {
  const int rows = BandRows(test_.fused.parts[part].form);
  const Winograd winograd(rows);
  const auto [height, width] = extent(part);
  const int64_t channels = shapes_[part].channels;
  std::vector<float> points((width + 1) * channels);
  for (int i = 0; i < rows + 2; ++i) {
    const int y = band * rows + i - 1;
    const auto weight = static_cast<float>(winograd.input[plane][i]);
    if (y < 0 || y >= height || weight == 0) continue;
    for (int x = 0; x < width; ++x) {
      const float* pixel = &unrounded_pages_[part][page][PatternPixel(part, y, x) * channels];
#pragma omp simd
      for (int c = 0; c < channels; ++c) points[x * channels + c] += weight * pixel[c];
    }
  }
  std::vector<std::byte> bytes(points.size() * ByteSize(dtype_));
  FromFloats(points, dtype_, bytes.data());
  return bytes;
}

int64_t SeededJob::PatternPixel(int part, int y, int x) const {
  const Fused::Part& made = test_.fused.parts[part];
  const int rows = BandRows(FormOfLaunch(made.form, test_.shape.frames));
  if (rows > 0 && Is<Input>(made.op)) y %= kBandPeriod * rows;
  return (int64_t{y} * extent(part).width + x) % kPeriod;
}

Channels SeededJob::Read(const Pattern& pattern, int part, PixelIndex at) const {
  const int channels = shapes_[part].channels;
  if (pattern.empty()) return Channels(channels);
  const auto first = pattern.begin() + PatternPixel(part, at.y, at.x) * channels;
  return {first, first + channels};
}

Channels SeededJob::Kept(PixelIndex at) const {
  return Read(kept_[at.frame], static_cast<int>(shapes_.size()) - 1, at);
}

const Channels& SeededJob::Expected(int part, PixelIndex at) {
  const Fused::Part& made = test_.fused.parts[part];
  if (Is<Input>(made.op)) {
    at = {at.frame, 0, static_cast<int>(PatternPixel(part, at.y, at.x))};
  }
  Channels& known = known_[{part, at}];
  if (!known.empty()) return known;
  if (Is<Input>(made.op)) return known = Read(frames_[part][at.frame], part, at);
  const auto read = [&](int input, PixelIndex where) -> const Channels& {
    return Expected(made.inputs[input], where);
  };
  return known = Reference(
             made.op, {read, extent(made.inputs[0]), weights_[part], test_.first_frame, test_.seed},
             at);
}

}  // namespace vaestream
