#include "kernels/selfcheck/check_operator.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "absl/status/status_macros.h"
#include "absl/strings/str_format.h"
#include "kernels/forms/quantize.h"
#include "kernels/forms/winograd.h"
#include "kernels/selfcheck/guarded_run.h"

namespace vaestream {
namespace {

// The error allowed, relative to the largest value of a pixel or to the data's own scale.
double Tolerance(DType dtype, Form read) {
  if (dtype == DType::kFp32) return 2e-5;
  // At a band's first and last rows, the output transform magnifies rounding up to 7 times, or 18
  // times in a tall one.
  double bands = BandRows(read) > 0 ? 3.5 : 1;
  if (IsTall(read)) bands = read == Form::kNested4x6 ? 9 : 4.5;
  return dtype == DType::kFp16 ? 3e-3 * bands : 2.4e-2;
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

absl::Status Compare(std::string_view what, PixelIndex at, std::span<const float> actual,
                     const Channels& expected, double allowed) {
  for (size_t c = 0; c < actual.size(); ++c) {
    if (std::abs(actual[c] - expected[c]) <= allowed) continue;
    return absl::DataLossError(
        absl::StrFormat("%s %d has %g, not %g within %g, in channel %d at x=%d, y=%d", what,
                        at.frame, actual[c], expected[c], allowed, c, at.x, at.y));
  }
  return absl::OkStatus();
}

// Compares one output of one job with the reference.
class OutputCheck {
 public:
  OutputCheck(const OpCase& test, const GuardedRun& run, const Job& job, SeededJob& seeded,
              DType dtype, int output, std::span<const float> int8_gain)
      : test_(test),
        run_(run),
        job_(job),
        seeded_(seeded),
        dtype_(dtype),
        part_(test.fused.outputs()[output]),
        made_(test.fused.parts[part_]),
        pages_(job.outputs[output]),
        frames_(test.shape.frames * test.fused.time_factor()),
        form_(FormOfLaunch(made_.form, frames_)),
        channels_(seeded.shape(part_).channels),
        int8_gain_(int8_gain) {
    for (const Fused::Part& part : std::span(test.fused.parts).first(part_ + 1)) {
      exact_ =
          exact_ && part.form == Form::kPlain &&
          (Is<Input>(part.op) || Is<Shuffle>(part.op) || (Is<Conv>(part.op) && test.copy_filter));
      if (Is<Norm>(part.op)) data_scale_ = 1;
    }
  }

  absl::Status Verify() const {
    const bool pixels = Is<Pixels>(made_.op);
    const Extent extent = seeded_.extent(pixels ? made_.inputs[0] : part_);
    for (const int64_t pixel : SampledPixels(extent, test_.sampled_pixels)) {
      PixelIndex at = {0, static_cast<int>(pixel / extent.width),
                       static_cast<int>(pixel % extent.width)};
      if (KeptFrames(made_.form) > 0) {
        RETURN_IF_ERROR(VerifyKept(at));
      }
      for (; at.frame < std::ssize(pages_) && (IsTile(form_, frames_) || form_ == Form::kBands);
           ++at.frame) {
        RETURN_IF_ERROR(BandRows(form_) > 0 ? VerifyBand(at) : VerifyPoint(at));
      }
      for (; at.frame < frames_; ++at.frame) {
        RETURN_IF_ERROR(pixels ? VerifyPatch(at) : VerifyFrame(at));
      }
    }
    if (!pixels) return absl::OkStatus();
    ASSIGN_OR_RETURN(const auto flag, run_.Read(job_.pixels.overflow, 0, sizeof(int32_t)));
    return flag[0] == std::byte{0} ? absl::OkStatus()
                                   : absl::DataLossError("it reported a false overflow");
  }

 private:
  double Allowed(const Channels& expected) const {
    double scale = data_scale_;
    for (const double value : expected) scale = std::max(scale, std::abs(value));
    const Form read = FormOfLaunch(test_.fused.parts.front().form, test_.shape.frames);
    return exact_ ? 0 : Tolerance(dtype_, read) * scale;
  }

  int64_t Offset(PixelIndex at) const { return int64_t{at.y} * seeded_.extent(part_).width + at.x; }

  absl::StatusOr<std::vector<float>> Read(const void* buffer, int64_t pixel, DType dtype) const {
    const size_t bytes = channels_ * ByteSize(dtype);
    ASSIGN_OR_RETURN(const auto stored, run_.Read(buffer, pixel * bytes, bytes));
    std::vector<float> values(channels_);
    ToFloats(dtype, stored.data(), values);
    return values;
  }

  absl::Status Expect(std::string_view what, const Pages& pages, PixelIndex at,
                      const Channels& expected, double allowed) const {
    ASSIGN_OR_RETURN(const auto actual, Read(pages[at.frame], Offset(at), dtype_));
    return Compare(what, at, actual, expected, allowed);
  }

  absl::StatusOr<std::vector<float>> ReadRgb(PixelIndex at) const {
    const PixelTarget& target = job_.pixels;
    const int64_t pixel = at.frame * seeded_.extent(part_).pixels() + Offset(at);
    if (target.format != PixelFormat::kRgb8) {
      return Read(target.data, pixel,
                  target.format == PixelFormat::kFloat16 ? DType::kFp16 : DType::kFp32);
    }
    ASSIGN_OR_RETURN(const auto stored, run_.Read(target.data, pixel * 3, 3));
    std::vector<float> values;
    for (const std::byte level : stored) values.push_back(static_cast<int>(level) / 127.5F - 1);
    return values;
  }

  // The pixels that are made of the one at `source`.
  absl::Status VerifyPatch(PixelIndex source) const {
    constexpr double kHalfLevel[] = {1 / 255.0, 0x1p-12, 0};  // By PixelFormat.
    const double allowed = Allowed(seeded_.Expected(made_.inputs[0], source)) +
                           kHalfLevel[static_cast<int>(test_.format)];
    const int side = std::get<Pixels>(made_.op).patch;
    for (int i = 0; i < side * side; ++i) {
      const PixelIndex at = {source.frame, source.y * side + i / side, source.x * side + i % side};
      ASSIGN_OR_RETURN(const auto actual, ReadRgb(at));
      RETURN_IF_ERROR(Compare("frame", at, actual, seeded_.Expected(part_, at), allowed));
    }
    return absl::OkStatus();
  }

  absl::Status VerifyFrame(PixelIndex at) const {
    const Channels& expected = seeded_.Expected(part_, at);
    const double allowed = Allowed(expected);
    if (made_.form != Form::kInt8) return Expect("frame", pages_, at, expected, allowed);
    std::vector<float> rotated(expected.begin(), expected.end());
    for (int c = 0; c < channels_; ++c) rotated[c] *= int8_gain_[c];
    Rotate(rotated);
    Channels levels;
    for (const float value : rotated) {
      levels.push_back(std::clamp<double>(value, -kTopLevel, kTopLevel));
    }
    ASSIGN_OR_RETURN(const auto stored,
                     run_.Read(pages_[at.frame], Offset(at) * channels_, channels_));
    std::vector<float> actual;
    for (const std::byte level : stored) actual.push_back(static_cast<int8_t>(level));
    // The rotation mixes every channel's error into each level.
    const double mean_gain = std::reduce(int8_gain_.begin(), int8_gain_.end(), 0.0) / channels_;
    return Compare("8-bit frame", at, actual, levels, 0.5 + allowed * mean_gain);
  }

  // One pixel of a tile's frames, of which the first two were kept from the tile before.
  Channels FrameOfTile(PixelIndex at) const {
    if (at.frame >= 2) return seeded_.Expected(part_, {at.frame - 2, at.y, at.x});
    return frames_ == 1 ? Channels(channels_) : seeded_.Kept(at);
  }

  absl::Status VerifyKept(PixelIndex at) const {
    double allowed = 0;
    for (int t = 0; t < frames_ + 2; ++t) {
      allowed = std::max(allowed, Allowed(FrameOfTile({t, at.y, at.x})));
    }
    for (; at.frame < 2; ++at.frame) {
      const Channels frame = FrameOfTile({frames_ + at.frame, at.y, at.x});
      RETURN_IF_ERROR(Expect("kept frame", job_.kept, at, frame, allowed));
    }
    return absl::OkStatus();
  }

  // A sum of pixels, and the error that the largest of them is allowed.
  struct Point {
    Channels values;
    double allowed = 0;
  };

  // Adds what page `at.frame` would hold at that place if it had no bands.
  void AddPage(PixelIndex at, double weight, Point& point) const {
    const auto add = [&](const Channels& pixel, double share) {
      for (int c = 0; c < channels_; ++c) point.values[c] += share * pixel[c];
      point.allowed = std::max(point.allowed, Allowed(pixel));
    };
    if (form_ == Form::kBands) return add(seeded_.Expected(part_, at), weight);
    const Winograd winograd = Winograd::AlongTime(form_);
    for (int t = 0; t < frames_ + 2; ++t) {
      add(FrameOfTile({t, at.y, at.x}), weight * winograd.input[at.frame][t]);
    }
  }

  absl::Status VerifyPoint(PixelIndex at) const {
    Point point = {Channels(channels_)};
    AddPage(at, 1, point);
    return Expect("point", pages_, at, point.values, point.allowed);
  }

  // Each plane, at the band and the column of `at`, and the zeros that end its row.
  absl::Status VerifyBand(PixelIndex at) const {
    const int rows = BandRows(form_);
    const Winograd winograd(rows);
    const auto [bands, width] = PlaneExtent(seeded_.extent(part_), form_);
    for (int plane = 0; plane < PlanesOf(form_); ++plane) {
      Point point = {Channels(channels_)};
      for (int i = 0; i < rows + 2; ++i) {
        const int y = at.y / rows * rows + i - 1;
        if (y < 0 || y >= seeded_.extent(part_).height) continue;
        AddPage({at.frame, y, at.x}, winograd.input[plane][i], point);
      }
      const int64_t row = (int64_t{plane} * bands + at.y / rows) * width;
      const std::string what = absl::StrFormat("plane %d of page", plane);
      ASSIGN_OR_RETURN(const auto actual, Read(pages_[at.frame], row + at.x, dtype_));
      RETURN_IF_ERROR(Compare(what, at, actual, point.values, point.allowed));
      ASSIGN_OR_RETURN(const auto end, Read(pages_[at.frame], row + width - 1, dtype_));
      RETURN_IF_ERROR(Compare(what, {at.frame, at.y, width - 1}, end, Channels(channels_), 0));
    }
    return absl::OkStatus();
  }

  const OpCase& test_;
  const GuardedRun& run_;
  const Job& job_;
  SeededJob& seeded_;
  const DType dtype_;
  const int part_;
  const Fused::Part& made_;
  const Pages& pages_;
  const int frames_;
  const Form form_;
  const int channels_;
  const std::span<const float> int8_gain_;
  bool exact_ = true;  // The output only moves data.
  double data_scale_ = test_.magnitude;
};

// A case's operator and data, which serve each of its kernels.
struct Subject {
  std::vector<Weights> weights;
  std::unique_ptr<Operator> op;
  std::vector<SeededJob> jobs;

  absl::Status Prepare(OperatorSet& set, const OpCase& test) {
    RETURN_IF_ERROR(set.CanRun(test.fused));
    weights = SeededWeights(test);
    ASSIGN_OR_RETURN(op, set.Make(test.fused, weights));
    for (int j = 0; j < test.jobs; ++j) jobs.emplace_back(test, weights, set.dtype(), j);
    return absl::OkStatus();
  }
};

absl::Status CheckKernel(OperatorSet& set, const OpCase& test, Subject& subject,
                         std::optional<int> kernel) {
  GuardedRun run(set, test);
  RETURN_IF_ERROR(run.Prepare(*subject.op, kernel, subject.jobs));
  RETURN_IF_ERROR(run.Run(nullptr));
  RETURN_IF_ERROR(run.CheckMargins());
  const std::vector<int> outputs = test.fused.outputs();
  for (int j = 0; j < test.jobs; ++j) {
    for (int output = 0; output < std::ssize(outputs); ++output) {
      const OutputCheck check(test, run, run.job(j), subject.jobs[j], set.dtype(), output,
                              subject.weights[outputs[output]].int8_gain);
      RETURN_IF_ERROR(check.Verify()).SetPrepend() << "output " << output << ": ";
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckOperator(OperatorSet& set, const OpCase& test) {
  Subject subject;
  RETURN_IF_ERROR(subject.Prepare(set, test));
  const std::vector<std::string> kernels = set.Kernels(test.fused, test.shape.frames);
  if (kernels.empty()) return absl::InternalError("the set lists no kernel for it");
  for (int kernel = 0; kernel < std::ssize(kernels); ++kernel) {
    RETURN_IF_ERROR(CheckKernel(set, test, subject, kernel)).SetPrepend()
        << kernels[kernel] << ": ";
  }
  return absl::OkStatus();
}

absl::Status CheckPickedKernel(OperatorSet& set, const OpCase& test) {
  Subject subject;
  RETURN_IF_ERROR(subject.Prepare(set, test));
  return CheckKernel(set, test, subject, std::nullopt);
}

absl::StatusOr<std::vector<Timeline::Row>> TimeOperator(OperatorSet& set, const OpCase& test,
                                                        int rounds) {
  Subject subject;
  RETURN_IF_ERROR(subject.Prepare(set, test));
  GuardedRun run(set, test);
  RETURN_IF_ERROR(run.Prepare(*subject.op, std::nullopt, subject.jobs));
  Timeline timeline(set.device());
  for (int round = 0; round < rounds; ++round) {
    RETURN_IF_ERROR(timeline.StartRound());
    RETURN_IF_ERROR(run.Run(&timeline));
  }
  return timeline.Finish();
}

}  // namespace vaestream
