#include "kernels/selfcheck/seeded_run.h"

#include <algorithm>
#include <cmath>

#include "absl/status/status_macros.h"
#include "kernels/forms/quantize.h"
#include "kernels/forms/winograd.h"
#include "kernels/selfcheck/seeded.h"

namespace vaestream {
namespace {

// Frames repeat after this many pixels, so that huge ones need little host memory. It is prime, so
// an index that wraps at a power of two lands on other values.
constexpr int64_t kPeriod = 4099;

// Takes `values` as rotated pixels and rounds them to whole steps. Returns the levels, and leaves
// the plain pixels that these stand for.
std::vector<std::byte> RoundToLevels(std::span<float> values, int channels, float step) {
  std::vector<std::byte> levels(values.size());
#pragma omp parallel for if (values.size() > 1 << 16)
  for (size_t first = 0; first < values.size(); first += channels) {
    for (size_t i = first; i < first + channels; ++i) {
      const auto level = static_cast<int8_t>(std::lrint(values[i] / step));
      levels[i] = static_cast<std::byte>(level);
      values[i] = static_cast<float>(level) * step;
    }
    Rotate(values.subspan(first, channels), /*inverse=*/true);
  }
  return levels;
}

OpWeights SeededWeights(const OpCase& test) {
  const OpSpec& spec = test.spec;
  OpWeights weights;
  if (spec.kind != OpKind::kConv) return weights;
  const int64_t size = spec.filter_size();
  const float radius = std::sqrt(3.0F / size);
  if (test.copy_filter) {
    weights.filter.resize(spec.filters() * size);
    weights.bias.resize(spec.filters());
    for (int64_t f = 0; f < spec.filters(); ++f) weights.filter[f * size + f * 7919 % size] = 1;
  } else {
    weights.filter = SeededValues(1, spec.filters() * size, radius);
    weights.bias = SeededValues(2, spec.filters(), 0.5);
  }
  if (spec.in_form == Form::kInt8) {
    // Filters that 8 bits hold exactly, each with a scale of its own, so that no more error is
    // allowed than in fp16.
    for (int64_t f = 0; f < spec.filters(); ++f) {
      const std::span<float> filter = std::span(weights.filter).subspan(f * size, size);
      filter[0] = radius;
      RoundToLevels(filter, spec.in_channels, radius / kTopLevel);
      for (float& value : filter) value *= 1 - static_cast<float>(f % 7) / 14;
    }
    weights.in_step = test.magnitude / kTopLevel;
  }
  if (spec.norm != Norm::kNone) {
    const float root = std::sqrt(static_cast<float>(spec.out_channels));
    weights.gamma = SeededValues(3, spec.out_channels, root / 2, root);
    weights.out_step = 1.8F / kTopLevel;  // So that some values are clipped.
  }
  return weights;
}

}  // namespace

PixelReader SeededRun::Reader(const std::vector<Pattern>& frames, Extent extent, int channels) {
  return [&frames, extent, channels](Position at) -> std::span<const float> {
    if (frames[at.frame].empty()) return {};
    const int64_t pixel = (int64_t{at.y} * extent.width + at.x) % kPeriod;
    return std::span(frames[at.frame]).subspan(pixel * channels, channels);
  };
}

SeededRun::SeededRun(OperatorSet& set, const OpCase& test)
    : set_(set), test_(test), spec_(test.spec), weights_(SeededWeights(test)) {}

absl::Status SeededRun::Prepare() {
  ASSIGN_OR_RETURN(operator_, set_.Make(spec_, weights_));
  ASSIGN_OR_RETURN(bound_, operator_->Bind(test_.shape));
  ASSIGN_OR_RETURN(workspace_, NewBuffer(bound_->workspace_bytes()));
  seeded_.resize(test_.jobs);
  for (SeededJob& seeded : seeded_) {
    RETURN_IF_ERROR(FillInput(seeded));
    RETURN_IF_ERROR(FillOutput(seeded));
    jobs_.push_back(seeded.job);
  }
  return absl::OkStatus();
}

absl::StatusOr<std::byte*> SeededRun::NewBuffer(size_t bytes) {
  ASSIGN_OR_RETURN(GuardedBuffer buffer, GuardedBuffer::Create(set_.device(), bytes));
  std::byte* data = buffer.data();
  buffers_.emplace(data, std::move(buffer));
  return data;
}

SeededRun::Pattern SeededRun::NewPattern(Extent extent, int channels) {
  return SeededValues(next_seed_++, std::min(extent.pixels(), kPeriod) * channels, test_.magnitude);
}

absl::StatusOr<std::byte*> SeededRun::NewPage(Extent extent, int channels, Pattern& pattern,
                                              Form form) {
  const DType dtype = set_.dtype();
  std::vector<std::byte> bytes(pattern.size() * ByteSize(dtype));
  if (form == Form::kInt8) {
    bytes = RoundToLevels(pattern, channels, weights_.in_step);
  } else {
    FromFloats(pattern, dtype, bytes.data());
    ToFloats(dtype, bytes.data(), pattern);
  }
  ASSIGN_OR_RETURN(std::byte * data, NewBuffer(FrameBytes(extent, channels, dtype, form)));
  RETURN_IF_ERROR(buffers_.at(data).Tile(bytes));
  return data;
}

absl::Status SeededRun::FillInput(SeededJob& seeded) {
  const auto [frames, extent] = test_.shape;
  const int count = spec_.time_taps - 1 + frames;
  const bool mixed = IsTile(spec_.in_form, frames);
  // A lone frame of a Winograd form is a clip's first, and has no pages of history.
  const int unpaged = mixed ? 0 : spec_.time_taps - 1 - spec_.history();
  seeded.input.resize(count);
  for (int t = std::max(unpaged, test_.absent_history); t < count; ++t) {
    seeded.input[t] = NewPattern(extent, spec_.in_channels);
    if (mixed) continue;
    ASSIGN_OR_RETURN(seeded.job.input[t - unpaged],
                     NewPage(extent, spec_.in_channels, seeded.input[t], spec_.in_form));
  }
  for (int j = 0; mixed && j < count; ++j) {
    const Winograd winograd(frames);
    Pattern point(seeded.input.back().size());
    for (int t = 0; t < count; ++t) {
      const auto weight = static_cast<float>(winograd.input[j][t]);
      for (size_t i = 0; i < seeded.input[t].size(); ++i) point[i] += weight * seeded.input[t][i];
    }
    ASSIGN_OR_RETURN(seeded.job.input[j], NewPage(extent, spec_.in_channels, point));
  }
  return absl::OkStatus();
}

absl::Status SeededRun::FillOutput(SeededJob& seeded) {
  Job& job = seeded.job;
  const OpShape out = OutputShape(spec_, test_.shape);
  const auto fill = [&](auto& pages, int count, std::vector<Pattern>& patterns) -> absl::Status {
    for (int t = 0; t < count; ++t) {
      patterns.push_back(NewPattern(out.extent, spec_.out_channels));
      ASSIGN_OR_RETURN(pages[t], NewPage(out.extent, spec_.out_channels, patterns.back()));
    }
    return absl::OkStatus();
  };
  const auto blank = [&](OutputFrames& pages, int count, Form form) -> absl::Status {
    for (int t = 0; t < count; ++t) {
      ASSIGN_OR_RETURN(pages[t],
                       NewBuffer(FrameBytes(out.extent, spec_.out_channels, set_.dtype(), form)));
    }
    return absl::OkStatus();
  };
  if (spec_.residual) {
    // In place, as the decoder has it.
    RETURN_IF_ERROR(fill(job.raw, out.frames, seeded.residual));
    std::ranges::copy(job.raw, job.residual.begin());
  } else if (spec_.raw) {
    RETURN_IF_ERROR(blank(job.raw, out.frames, Form::kPlain));
  }
  if (spec_.norm != Norm::kNone) {
    RETURN_IF_ERROR(blank(job.normed, PagesFor(spec_.out_form, out.frames), spec_.out_form));
  }
  RETURN_IF_ERROR(fill(job.kept, spec_.kept(), seeded.kept));
  RETURN_IF_ERROR(blank(job.scratch, ScratchPages(spec_, out.frames), Form::kPlain));
  if (!spec_.pixels) return absl::OkStatus();
  ASSIGN_OR_RETURN(
      void* data, NewBuffer(out.frames * PixelBytes(out.extent.Scaled(spec_.patch), test_.format)));
  ASSIGN_OR_RETURN(void* flag, NewBuffer(sizeof(int32_t)));
  job.pixels = {data, test_.format, static_cast<int32_t*>(flag)};
  return set_.device().Fill(flag, 0, sizeof(int32_t));
}

}  // namespace vaestream
