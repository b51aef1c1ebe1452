#include "kernels/sets/cpu/cpu_set.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "kernels/sets/composed/composed_set.h"
#include "kernels/sets/cpu/dnnl_conv.h"
#include "kernels/sets/cpu/epilogue.h"
#include "kernels/sets/cpu/transformer.h"
#include "oneapi/dnnl/dnnl.h"

namespace vaestream::cpu {
namespace {

// Below this many elements, waking the other cores costs more than it saves.
constexpr int64_t kWorthThreads = 1 << 15;

void StorePixel(std::span<const float, 3> rgb, const PixelTarget& target, int64_t pixel) {
  auto* out = static_cast<uint8_t*>(target.data) + pixel * PixelBytes({1, 1}, target.format);
  if (target.format == PixelFormat::kRgb8) {
    for (int c = 0; c < 3; ++c) out[c] = std::lrint((rgb[c] / 2 + 0.5F) * 255);
  } else {
    FromFloats(rgb, target.format == PixelFormat::kFloat16 ? DType::kFp16 : DType::kFp32, out);
  }
}

class CpuPrimitives final : public Primitives {
 public:
  explicit CpuPrimitives(Device& device) : device_(device) {}

  bool Takes(Form /*form*/) const override { return true; }

  // Its pass over bands is written to be plain, and is slow.
  bool GainsFromBands(const Conv& /*conv*/, int /*frames*/) const override { return false; }

  absl::StatusOr<std::unique_ptr<DenseConv>> MakeConv(const DenseConv::Spec& spec,
                                                      std::span<const float> filter) override {
    return MakeDnnlConv(device_, spec, filter);
  }

  absl::Status Gather(const GatherArgs& args) override {
    const Extent inner = args.extent.Scaled(args.factor);
    const Extent out = {inner.height + 2 * args.margin, inner.width + 2 * args.margin};
    const Window margin = {.halo = args.margin,
                           .space = args.reflects ? Padding::kReflect : Padding::kRepeat};
    const int64_t row_bytes = int64_t{out.width} * args.pixel_bytes;
    const int rows = args.frames * out.height;
#pragma omp parallel for if (rows * row_bytes > kWorthThreads * sizeof(float))
    for (int row = 0; row < rows; ++row) {
      char* to = static_cast<char*>(args.out) + row * row_bytes;
      const char* from = static_cast<const char*>(args.in[row / out.height]);
      if (from == nullptr) {
        std::memset(to, 0, row_bytes);
        continue;
      }
      if (args.widens) {
        const int64_t count = row_bytes / static_cast<int>(sizeof(float));
        std::copy_n(reinterpret_cast<const int8_t*>(from) + row % out.height * count, count,
                    reinterpret_cast<float*>(to));
        continue;
      }
      const int64_t y = *margin.SourcePixel(row % out.height, 0, inner.height) / args.factor;
      from += y * args.extent.width * args.pixel_bytes;
      if (out == args.extent) {
        std::memcpy(to, from, row_bytes);
        continue;
      }
      for (int64_t x = 0; x < out.width; ++x) {
        const int64_t source = *margin.SourcePixel(x, 0, inner.width) / args.factor;
        std::memcpy(to + x * args.pixel_bytes, from + source * args.pixel_bytes, args.pixel_bytes);
      }
    }
    return absl::OkStatus();
  }

  absl::Status Interleave(const InterleaveArgs& args) override {
    const Extent out = args.extent.Scaled(2);
#pragma omp parallel for if (out.pixels() * args.pixel_bytes > kWorthThreads * sizeof(float))
    for (int y = 0; y < out.height; ++y) {
      for (int x = 0; x < out.width; ++x) {
        std::memcpy(static_cast<char*>(args.out) + (int64_t{y} * out.width + x) * args.pixel_bytes,
                    static_cast<const char*>(args.in) + args.Source(y, x) * args.pixel_bytes,
                    args.pixel_bytes);
      }
    }
    return absl::OkStatus();
  }

  absl::Status Silu(const SiluArgs& args) override {
#pragma omp parallel for collapse(2) if (args.frames * args.values > kWorthThreads)
    for (int t = 0; t < args.frames; ++t) {
      for (int64_t i = 0; i < args.values; ++i) {
        const float value = static_cast<const float*>(args.in[t])[i];
        static_cast<float*>(args.out[t])[i] = value / (1 + std::exp(-value));
      }
    }
    return absl::OkStatus();
  }

  absl::Status SwiGlu(const SwiGluArgs& args) override {
    RunSwiGlu(args);
    return absl::OkStatus();
  }

  absl::Status Rope(const RopeArgs& args) override {
    RunRope(args);
    return absl::OkStatus();
  }

  absl::Status Noise(const NoiseArgs& args) override {
    RunNoise(args);
    return absl::OkStatus();
  }

  absl::Status Neighborhood(const NeighborhoodArgs& args) override {
    RunNeighborhood(args);
    return absl::OkStatus();
  }

  absl::Status Shuffle(const ShuffleArgs& args) override {
    const Extent out = args.extent.Scaled(args.space);
    const int rows = args.frames * args.time * out.height;
#pragma omp parallel for if (int64_t{rows} * out.width * args.out_channels > kWorthThreads)
    for (int row = 0; row < rows; ++row) {
      const int t = row / out.height;
      const int64_t y = row % out.height;
      float* to = static_cast<float*>(args.out[t]) + y * out.width * args.out_channels;
      for (int x = 0; x < out.width; ++x) {
        const float* from =
            static_cast<const float*>(args.in[t / args.time]) +
            (y / args.space * args.extent.width + x / args.space) * args.in_channels;
        const int64_t phase =
            (int64_t{t % args.time} * args.space + y % args.space) * args.space + x % args.space;
        for (int64_t c = 0; c < args.out_channels; ++c) {
          const int64_t source =
              (c * args.channel_stride + phase * args.phase_stride) / args.repeats;
          *to++ = source < args.in_channels ? from[source] : 0;
        }
      }
    }
    return absl::OkStatus();
  }

  absl::Status Finish(const EpilogueArgs& args) override {
#pragma omp parallel for collapse(2) if (args.frames * args.pixels * args.channels > kWorthThreads)
    for (int t = 0; t < args.frames; ++t) {
      for (int64_t pixel = 0; pixel < args.pixels; ++pixel) FinishPixel(args, args.frame[t], pixel);
    }
    return absl::OkStatus();
  }

  absl::Status Mix(const MixArgs& args) override {
#pragma omp parallel for collapse(2) if (args.frames * args.pixels * args.channels > kWorthThreads)
    for (int i = 0; i < args.jobs; ++i) {
      for (int64_t pixel = 0; pixel < args.pixels; ++pixel) MixPixel(args, args.job[i], pixel);
    }
    return absl::OkStatus();
  }

  absl::Status MixBands(const BandArgs& args) override {
#pragma omp parallel for collapse(2) if (args.extent.pixels() * args.channels > kWorthThreads / 16)
    for (int i = 0; i < args.jobs; ++i) {
      for (int x = 0; x <= args.extent.width; ++x) MixColumn(args, args.job[i], x);
    }
    return absl::OkStatus();
  }

  absl::Status ToPixels(const PixelArgs& args) override {
    const int area = args.patch * args.patch;
    bool overflow = false;
#pragma omp parallel for reduction(|| : overflow) if (args.pixels * 3 > kWorthThreads)
    for (int64_t pixel = 0; pixel < args.pixels; ++pixel) {
      const float* in = static_cast<const float*>(args.in) + pixel * args.taps * args.channels;
      for (int part = 0; part < area; ++part) {
        float rgb[3];
        for (int c = 0; c < 3; ++c) {
          float value = args.bias[c * area + part];
          for (int tap = 0; tap < args.taps; ++tap)
            value += in[tap * args.tap_step() + c * area + part];
          overflow = overflow || !std::isfinite(value);
          rgb[c] = std::clamp(value, -1.0F, 1.0F);
        }
        const int64_t y = pixel / args.width * args.patch + part % args.patch;
        const int64_t x = pixel % args.width * args.patch + part / args.patch;
        StorePixel(rgb, args.target, y * args.width * args.patch + x);
      }
    }
    if (overflow) *args.target.overflow = 1;
    return absl::OkStatus();
  }

  absl::Status MatMul(const MatMulArgs& args) override {
    const dnnl_status_t status = dnnl_sgemm(
        'N', args.b_transposed ? 'T' : 'N', args.m, args.n, args.k, args.scale,
        static_cast<const float*>(args.a), args.a_pitch, static_cast<const float*>(args.b),
        args.b_pitch, 0, static_cast<float*>(args.c), args.c_pitch);
    if (status == dnnl_success) return absl::OkStatus();
    return absl::InternalError(absl::StrCat("oneDNN: sgemm failed with status ", status));
  }

  absl::Status Softmax(const SoftmaxArgs& args) override {
#pragma omp parallel for if (int64_t{args.rows} * args.columns > kWorthThreads)
    for (int64_t row = 0; row < args.rows; ++row) {
      const float* scores = args.scores + row * args.pitch;
      float* out = static_cast<float*>(args.out) + row * args.pitch;
      const float highest = *std::max_element(scores, scores + args.columns);
      double sum = 0;
      for (int i = 0; i < args.columns; ++i) sum += out[i] = std::exp(scores[i] - highest);
      const auto scale = static_cast<float>(args.total / sum);
      for (int i = 0; i < args.columns; ++i) out[i] *= scale;
    }
    return absl::OkStatus();
  }

 private:
  Device& device_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<OperatorSet>> OpenSet(const std::shared_ptr<Device>& device,
                                                     Precision precision) {
  return MakeComposedSet({"cpu", DType::kFp32, precision == Precision::kInt8}, device,
                         std::make_unique<CpuPrimitives>(*device));
}

}  // namespace vaestream::cpu
