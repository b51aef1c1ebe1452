#include "kernels/selfcheck/test_bed.h"

#include <algorithm>
#include <cmath>

#include "absl/status/status_macros.h"
#include "absl/strings/str_format.h"
#include "kernels/forms/quantize.h"
#include "kernels/forms/winograd.h"
#include "kernels/selfcheck/seeded_run.h"

namespace vaestream {
namespace {

using Channels = std::vector<double>;

// The error allowed, relative to the largest value of a pixel or to the data's own scale.
double Tolerance(DType dtype) {
  if (dtype == DType::kFp32) return 2e-5;
  return dtype == DType::kFp16 ? 3e-3 : 2.4e-2;
}

std::vector<int64_t> SampledPixels(Extent extent, int count) {
  const int64_t last = extent.pixels() - 1;
  std::vector<int64_t> pixels = {extent.width - 1, last - (extent.width - 1), last};
  // An odd stride visits every position within a tile.
  const int64_t stride = extent.pixels() <= count ? 1 : (extent.pixels() / count) | 1;
  for (int64_t pixel = 0; pixel < last; pixel += stride) pixels.push_back(pixel);
  std::ranges::sort(pixels);
  pixels.erase(std::ranges::unique(pixels).begin(), pixels.end());
  return pixels;
}

absl::Status Compare(std::string_view what, std::span<const float> actual,
                     std::span<const double> expected, double allowed) {
  for (size_t c = 0; c < actual.size(); ++c) {
    if (std::abs(actual[c] - expected[c]) <= allowed) continue;
    return absl::DataLossError(absl::StrFormat("%s channel %d is %g, not %g within %g", what, c,
                                               actual[c], expected[c], allowed));
  }
  return absl::OkStatus();
}

// Compares one pixel of every output of one job with the reference.
class PixelCheck {
 public:
  PixelCheck(const SeededRun& run, const SeededRun::SeededJob& seeded, const OpCase& test,
             DType dtype, int64_t pixel)
      : run_(run),
        seeded_(seeded),
        job_(seeded.job),
        test_(test),
        spec_(test.spec),
        out_(OutputShape(spec_, test.shape)),
        dtype_(dtype),
        pixel_(pixel),
        y_(static_cast<int>(pixel / out_.extent.width)),
        x_(static_cast<int>(pixel % out_.extent.width)) {}

  absl::Status Verify() const {
    std::vector<Channels> normed;
    for (int t = 0; t < out_.frames; ++t) {
      const Channels sum = ReferenceSum(
          spec_, run_.weights(), test_.shape,
          SeededRun::Reader(seeded_.input, test_.shape.extent, spec_.in_channels),
          SeededRun::Reader(seeded_.residual, out_.extent, spec_.out_channels), {t, y_, x_});
      RETURN_IF_ERROR(spec_.pixels ? VerifyPatch(t, sum) : VerifyRaw(t, sum)) << Where(t);
      if (spec_.norm == Norm::kNone) continue;
      normed.push_back(ReferenceNorm(sum, run_.weights().gamma, spec_.norm));
      if (IsTile(spec_.out_form, out_.frames)) continue;
      RETURN_IF_ERROR(VerifyNormed(t, normed.back())) << Where(t);
    }
    return spec_.kept() > 0 ? VerifyTile(std::move(normed)) : absl::OkStatus();
  }

 private:
  std::string Where(int page) const {
    return absl::StrFormat("in frame %d at x=%d, y=%d", page, x_, y_);
  }

  double Allowed(std::span<const double> expected, double scale) const {
    for (const double value : expected) scale = std::max(scale, std::abs(value));
    return Tolerance(dtype_) * scale;
  }

  absl::StatusOr<std::vector<float>> Read(const void* page, int64_t pixel, int channels,
                                          DType dtype) const {
    const size_t bytes = channels * ByteSize(dtype);
    ASSIGN_OR_RETURN(const auto stored, run_.buffers().at(page).Read(pixel * bytes, bytes));
    std::vector<float> values(channels);
    ToFloats(dtype, stored.data(), values);
    return values;
  }

  absl::Status Expect(std::string_view what, const void* page, const Channels& expected,
                      double allowed) const {
    ASSIGN_OR_RETURN(const auto actual, Read(page, pixel_, spec_.out_channels, dtype_));
    return Compare(what, actual, expected, allowed);
  }

  absl::StatusOr<std::vector<float>> ReadRgb(int64_t pixel) const {
    const PixelTarget& target = job_.pixels;
    if (target.format != PixelFormat::kRgb8) {
      return Read(target.data, pixel, 3,
                  target.format == PixelFormat::kFloat16 ? DType::kFp16 : DType::kFp32);
    }
    ASSIGN_OR_RETURN(const auto stored, run_.buffers().at(target.data).Read(pixel * 3, 3));
    std::vector<float> values;
    for (const std::byte level : stored) values.push_back(static_cast<int>(level) / 127.5F - 1);
    return values;
  }

  absl::Status VerifyPatch(int t, const Channels& sum) const {
    constexpr double kHalfStep[] = {1 / 255.0, 0x1p-12, 0};  // By PixelFormat.
    const int side = spec_.patch;
    const Extent frame = out_.extent.Scaled(side);
    for (int dy = 0; dy < side; ++dy) {
      for (int dx = 0; dx < side; ++dx) {
        Channels rgb(3);
        for (int c = 0; c < 3; ++c)
          rgb[c] = std::clamp(sum[(c * side + dx) * side + dy], -1.0, 1.0);
        const int64_t row = t * frame.height + y_ * side + dy;
        ASSIGN_OR_RETURN(const auto actual, ReadRgb(row * frame.width + (x_ * side + dx)));
        RETURN_IF_ERROR(
            Compare("pixel", actual, rgb,
                    Allowed(sum, test_.magnitude) + kHalfStep[static_cast<int>(test_.format)]));
      }
    }
    return absl::OkStatus();
  }

  absl::Status VerifyRaw(int t, const Channels& sum) const {
    if (!spec_.raw) return absl::OkStatus();
    const bool exact = spec_.kind == OpKind::kSpread || (test_.copy_filter && !spec_.residual);
    return Expect("raw", job_.raw[t], sum, exact ? 0 : Allowed(sum, test_.magnitude));
  }

  absl::Status VerifyNormed(int t, const Channels& normed) const {
    const double allowed = Allowed(normed, 1);
    if (spec_.out_form != Form::kInt8) return Expect("normed", job_.normed[t], normed, allowed);
    const double step = run_.weights().out_step;
    std::vector<float> rotated(normed.begin(), normed.end());
    Rotate(rotated);
    Channels expected;
    for (const float value : rotated) {
      expected.push_back(std::clamp<double>(value / step, -kTopLevel, kTopLevel));
    }
    ASSIGN_OR_RETURN(
        const auto stored,
        run_.buffers().at(job_.normed[t]).Read(pixel_ * spec_.out_channels, spec_.out_channels));
    std::vector<float> levels;
    for (const std::byte level : stored) levels.push_back(static_cast<int8_t>(level));
    return Compare("level", levels, expected, 0.5 + allowed / step);
  }

  // `frames` are the step's own, normalized.
  absl::Status VerifyTile(std::vector<Channels> frames) const {
    const bool first = out_.frames == 1;
    for (const int t : {1, 0}) {
      const auto kept =
          SeededRun::Reader(seeded_.kept, out_.extent, spec_.out_channels)({t, y_, x_});
      frames.insert(frames.begin(),
                    first ? Channels(kept.size()) : Channels(kept.begin(), kept.end()));
    }
    double allowed = 0;
    for (const Channels& frame : frames) allowed = std::max(allowed, Allowed(frame, 1));
    for (const int t : {0, 1}) {
      RETURN_IF_ERROR(Expect("kept", job_.kept[t], frames[out_.frames + t], allowed)) << Where(t);
    }
    for (int j = 0; !first && j < std::ssize(frames); ++j) {
      const Winograd winograd(out_.frames);
      Channels point(spec_.out_channels);
      for (size_t t = 0; t < frames.size(); ++t) {
        for (size_t c = 0; c < point.size(); ++c) point[c] += winograd.input[j][t] * frames[t][c];
      }
      RETURN_IF_ERROR(Expect("point", job_.normed[j], point, allowed)) << Where(j);
    }
    return absl::OkStatus();
  }

  const SeededRun& run_;
  const SeededRun::SeededJob& seeded_;
  const Job& job_;
  const OpCase& test_;
  const OpSpec& spec_;
  const OpShape out_;
  const DType dtype_;
  const int64_t pixel_;
  const int y_;
  const int x_;
};

}  // namespace

absl::Status CheckOperator(OperatorSet& set, const OpCase& test) {
  SeededRun run(set, test);
  RETURN_IF_ERROR(run.Prepare());
  RETURN_IF_ERROR(run.Run(nullptr));
  for (const auto& [data, buffer] : run.buffers()) RETURN_IF_ERROR(buffer.CheckMargins());
  const Extent extent = OutputShape(test.spec, test.shape).extent;
  for (const SeededRun::SeededJob& seeded : run.jobs()) {
    for (const int64_t pixel : SampledPixels(extent, test.sampled_pixels)) {
      RETURN_IF_ERROR(PixelCheck(run, seeded, test, set.dtype(), pixel).Verify());
    }
    if (!test.spec.pixels) continue;
    ASSIGN_OR_RETURN(const auto flag,
                     run.buffers().at(seeded.job.pixels.overflow).Read(0, sizeof(int32_t)));
    if (flag[0] != std::byte{0}) return absl::DataLossError("it reported a false overflow");
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<Timeline::Row>> TimeOperator(OperatorSet& set, const OpCase& test,
                                                        int rounds) {
  SeededRun run(set, test);
  RETURN_IF_ERROR(run.Prepare());
  Timeline timeline(set.device());
  for (int round = 0; round < rounds; ++round) {
    RETURN_IF_ERROR(timeline.StartRound());
    RETURN_IF_ERROR(run.Run(&timeline));
  }
  return timeline.Finish();
}

}  // namespace vaestream
