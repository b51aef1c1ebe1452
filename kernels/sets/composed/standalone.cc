// The operators that no convolution has absorbed. Each is one pass over its frames.
#include <algorithm>
#include <functional>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "kernels/sets/bound_pass.h"
#include "kernels/sets/composed/operators.h"

namespace vaestream::composed {
namespace {

class BoundEpilogue final : public BoundOperator {
 public:
  BoundEpilogue(const Host& host, const EpiloguePass::Options& options)
      : pass_(host.primitives, host.device, host.dtype, options) {}

  absl::Status Run(std::span<const Job> jobs, const RunContext& context) override {
    return pass_.Run(jobs, [](const Job& job, int t) { return job.inputs.front()[t]; }, context);
  }

 private:
  const EpiloguePass pass_;
};

class StandaloneOperator final : public Operator {
 public:
  StandaloneOperator(const Host& host, int channels, Buffer zeros, Buffer gamma, Buffer int8_gain)
      : host_(host),
        channels_(channels),
        zeros_(std::move(zeros)),
        gamma_(std::move(gamma)),
        int8_gain_(std::move(int8_gain)) {}

 private:
  absl::StatusOr<std::unique_ptr<BoundOperator>> BindValid(LaunchShape shape,
                                                           std::optional<int> /*kernel*/) override {
    if (const std::optional<Epilogue> epilogue = Epilogue::Parse(fused())) {
      return std::make_unique<BoundEpilogue>(
          host_, EpiloguePass::Options{.epilogue = *epilogue,
                                       .shape = shape,
                                       .channels = channels_,
                                       .bias = AsFloats(zeros_),
                                       .gamma = AsFloats(gamma_),
                                       .int8_gain = AsFloats(int8_gain_)});
    }
    const Op& op = fused().parts.back().op;
    if (Is<Attention>(op)) return BindAttention(host_, std::get<Attention>(op), shape);
    if (Is<Shuffle>(op)) return BindShuffle(std::get<Shuffle>(op), shape);
    if (Is<Pixels>(op)) return BindPixels(std::get<Pixels>(op), shape);
    if (Is<Silu>(op)) return BindSilu(shape);
    if (Is<SwiGlu>(op)) return BindSwiGlu(host_, channels_ / 2, shape);
    if (Is<Noise>(op)) return BindNoise(host_, shape);
    if (const auto* rope = std::get_if<QkNormRope>(&op)) {
      return BindRope(host_, *rope, channels_, AsFloats(gamma_), shape);
    }
    if (const auto* attention = std::get_if<NeighborhoodAttention>(&op)) {
      return BindNeighborhood(host_, *attention, shape);
    }
    return absl::UnimplementedError("a composed set has no kernel for " + Describe(op));
  }

  size_t InputBytes(LaunchShape shape) const {
    return shape.frames * FrameBytes(shape.extent, channels_, host_.dtype);
  }

  std::unique_ptr<BoundOperator> BindShuffle(const Shuffle& shuffle, LaunchShape shape) const {
    const bool phases_inside = shuffle.order == Shuffle::Order::kChannelThenPhase;
    ShuffleArgs args = {.frames = shape.frames,
                        .extent = shape.extent,
                        .in_channels = shuffle.in_channels,
                        .out_channels = shuffle.out_channels,
                        .space = shuffle.space,
                        .time = shuffle.time,
                        .repeats = shuffle.repeats,
                        .channel_stride = phases_inside ? shuffle.phases() : 1,
                        .phase_stride = phases_inside ? 1 : shuffle.out_channels};
    const size_t written = InputBytes(shape) / channels_ * shuffle.out_channels * shuffle.phases();
    return std::make_unique<BoundPass>("spread", InputBytes(shape) + written,
                                       [this, args](const Job& job) mutable {
                                         std::ranges::copy(job.inputs[0], args.in);
                                         std::ranges::copy(job.outputs[0], args.out);
                                         return host_.primitives.Shuffle(args);
                                       });
  }

  std::unique_ptr<BoundOperator> BindPixels(Pixels pixels, LaunchShape shape) const {
    const auto launch = [=, this](const Job& job) -> absl::Status {
      PixelArgs args = {.bias = AsFloats(zeros_),
                        .pixels = shape.extent.pixels(),
                        .width = shape.extent.width,
                        .channels = channels_,
                        .patch = pixels.patch,
                        .target = job.pixels};
      for (const void* page : job.inputs[0]) {
        args.in = page;
        RETURN_IF_ERROR(host_.primitives.ToPixels(args));
        args.target = args.target.After(1, shape.extent.Scaled(pixels.patch));
      }
      return absl::OkStatus();
    };
    return std::make_unique<BoundPass>("pixels", InputBytes(shape), launch);
  }

  std::unique_ptr<BoundOperator> BindSilu(LaunchShape shape) const {
    return std::make_unique<BoundPass>("silu", 2 * InputBytes(shape), [=, this](const Job& job) {
      SiluArgs args = {.frames = shape.frames, .values = shape.extent.pixels() * channels_};
      std::ranges::copy(job.inputs[0], args.in);
      std::ranges::copy(job.outputs[0], args.out);
      return host_.primitives.Silu(args);
    });
  }

  const Host& host_;
  const int channels_;  // Of the input.
  const Buffer zeros_;  // The bias, for kernels that take one.
  const Buffer gamma_;
  const Buffer int8_gain_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Operator>> MakeStandalone(const Host& host, const Fused& fused,
                                                         const FusionWeights& weights) {
  const int channels = fused.shapes().front().channels;
  ASSIGN_OR_RETURN(Buffer zeros, host.device.Upload(std::vector<float>(channels), DType::kFp32));
  ASSIGN_OR_RETURN(Buffer gamma, host.device.Upload(weights.gamma, DType::kFp32));
  ASSIGN_OR_RETURN(Buffer gain, host.device.Upload(weights.out_gain, DType::kFp32));
  return std::make_unique<StandaloneOperator>(host, channels, std::move(zeros), std::move(gamma),
                                              std::move(gain));
}

}  // namespace vaestream::composed
