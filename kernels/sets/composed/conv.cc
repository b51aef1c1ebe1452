#include <algorithm>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "kernels/forms/quantize.h"
#include "kernels/forms/winograd.h"
#include "kernels/sets/composed/operators.h"

namespace vaestream::composed {
namespace {

struct DeviceConv {
  const Host& host;
  ConvFusion fusion;
  DenseConv::Spec spec;
  std::vector<std::unique_ptr<DenseConv>> convs;  // One, or one for each of Winograd's points.
  Buffer bias;
  Buffer gamma;
  Buffer out_gain;
};

using Plans = std::vector<std::unique_ptr<DenseConv::Plan>>;

// The workspace is the gathered input, the bare convolution's output, and the library's own.
// Winograd's points need only the last: each goes from its page to a scratch page.
class BoundConv final : public BoundOperator {
 public:
  BoundConv(const DeviceConv& conv, LaunchShape shape, double flops, Plans plans)
      : conv_(conv),
        fusion_(conv.fusion),
        dtype_(conv.host.dtype),
        in_(shape),
        out_(fusion_.OutputShape(shape)),
        gathered_(conv.spec.InputShape({shape.frames, out_.extent})),
        flops_(flops),
        by_points_(IsTile(fusion_.in_form, shape.frames)),
        gathers_(!by_points_ && gathered_ != LaunchShape{1, shape.extent}),
        gathered_bytes_(gathered_.frames *
                        FrameBytes(gathered_.extent, conv.spec.in_channels, dtype_)),
        sum_bytes_(out_.frames * FrameBytes(out_.extent, fusion_.out_channels(), dtype_)),
        sum_offset_(gathers_ ? RoundUp(gathered_bytes_, kAddressAlignment) : 0),
        library_offset_(by_points_ ? 0 : sum_offset_ + RoundUp(sum_bytes_, kAddressAlignment)),
        plans_(std::move(plans)),
        epilogue_(conv.host.primitives, conv.host.device, dtype_,
                  {.epilogue = fusion_.epilogue,
                   .sums_form = fusion_.in_form,
                   .shape = out_,
                   .channels = fusion_.out_channels(),
                   .time_split = fusion_.time_split,
                   .bias = AsFloats(conv.bias),
                   .gamma = AsFloats(conv.gamma),
                   .int8_gain = AsFloats(conv.out_gain)}) {}

  size_t workspace_bytes() const override { return library_offset_ + plans_[0]->workspace_bytes(); }

  absl::Status Run(std::span<const Job> jobs, const RunContext& context) override {
    std::byte* sum = context.workspace + sum_offset_;
    const auto sums = [&](const Job& job, int t) -> const void* {
      if (by_points_) return job.scratch[t];
      const int split = fusion_.time_split;
      return sum + t / split * (sum_bytes_ / in_.frames) +
             t % split * FrameBytes({1, 1}, fusion_.out_channels(), dtype_);
    };
    for (const Job& job : jobs) {
      RETURN_IF_ERROR(Gather(job, context));
      for (size_t i = 0; i < plans_.size(); ++i) {
        RETURN_IF_ERROR(plans_[i]->Run(gathers_ ? context.workspace : job.inputs[0][i],
                                       by_points_ ? job.scratch[i] : sum,
                                       context.workspace + library_offset_));
      }
      RETURN_IF_ERROR(context.Mark("conv", flops_, gathered_bytes_ + sum_bytes_));
      RETURN_IF_ERROR(fusion_.pixels ? ToPixels(job, sum, context)
                                     : epilogue_.Run({&job, 1}, sums, context));
    }
    return absl::OkStatus();
  }

 private:
  absl::Status Gather(const Job& job, const RunContext& context) {
    if (!gathers_) return absl::OkStatus();
    const int channels = conv_.spec.in_channels;
    GatherArgs args = {.out = context.workspace,
                       .frames = gathered_.frames,
                       .extent = in_.extent,
                       .pixel_bytes = static_cast<int>(channels * ByteSize(dtype_)),
                       .factor = fusion_.upsample,
                       .margin = (gathered_.extent.width - out_.extent.width) / 2,
                       .reflects = fusion_.conv.window.space == Padding::kReflect,
                       .widens = fusion_.in_form == Form::kInt8};
    std::ranges::copy(job.inputs[0], args.in);
    RETURN_IF_ERROR(conv_.host.primitives.Gather(args));
    const size_t read = args.frames * PageBytes(in_.extent, channels, dtype_, fusion_.in_form);
    return context.Mark(args.factor > 1 ? "upsample" : "cat_pad", 0, read + gathered_bytes_);
  }

  absl::Status ToPixels(const Job& job, const std::byte* sum, const RunContext& context) {
    const int patch = fusion_.pixels->patch;
    RETURN_IF_ERROR(conv_.host.primitives.ToPixels({.in = sum,
                                                    .bias = AsFloats(conv_.bias),
                                                    .pixels = out_.frames * out_.extent.pixels(),
                                                    .width = out_.extent.width,
                                                    .channels = fusion_.out_channels(),
                                                    .patch = patch,
                                                    .target = job.pixels}));
    const size_t written = PixelBytes(out_.extent.Scaled(patch), job.pixels.format);
    return context.Mark("pixels", 0, sum_bytes_ + out_.frames * written);
  }

  const DeviceConv& conv_;
  const ConvFusion& fusion_;
  const DType dtype_;
  const LaunchShape in_;
  const LaunchShape out_;
  const LaunchShape gathered_;  // What the library reads.
  const double flops_;
  const bool by_points_;
  const bool gathers_;
  const size_t gathered_bytes_;
  const size_t sum_bytes_;
  const size_t sum_offset_;
  const size_t library_offset_;
  const Plans plans_;
  const EpiloguePass epilogue_;
};

class ConvOperator final : public Operator {
 public:
  explicit ConvOperator(DeviceConv conv) : conv_(std::move(conv)) {}

 private:
  absl::StatusOr<std::unique_ptr<BoundOperator>> BindValid(LaunchShape shape,
                                                           std::optional<int> /*kernel*/) override {
    const bool by_points = IsTile(conv_.fusion.in_form, shape.frames);
    const LaunchShape sums = {by_points ? 1 : shape.frames,
                              shape.extent.Scaled(conv_.fusion.upsample)};
    Plans plans;
    for (const auto& conv : std::span(conv_.convs).last(by_points ? conv_.convs.size() : 1)) {
      ASSIGN_OR_RETURN(plans.emplace_back(), conv->MakePlan(sums));
    }
    return std::make_unique<BoundConv>(conv_, shape, Flops(fused(), shape), std::move(plans));
  }

  const DeviceConv conv_;
};

// The filter that gives, from 8-bit levels held as numbers, what integer arithmetic would.
std::vector<float> FilterForLevels(const Conv& conv, const FusionWeights& weights) {
  auto [filter, scale] = QuantizeFilter(conv, *weights.conv, weights.in_gain);
  for (size_t i = 0; i < filter.size(); ++i) filter[i] *= scale[i / conv.filter_size()];
  return std::move(filter);
}

}  // namespace

absl::StatusOr<std::unique_ptr<Operator>> MakeConv(const Host& host, const ConvFusion& fusion,
                                                   const FusionWeights& weights) {
  const Conv& conv = fusion.conv;
  // The libraries pad only with zeros, so any other margin is the gather's job.
  DeviceConv made = {
      .host = host,
      .fusion = fusion,
      .spec = {.in_channels = conv.in_channels,
               .out_channels = conv.out_channels,
               .time_taps = fusion.extra_frames() + 1,
               .space_taps = conv.window.space_taps(),
               .zeros = conv.window.space == Padding::kZeros ? conv.window.halo : 0}};
  const auto add = [&](std::span<const float> filter) -> absl::Status {
    ASSIGN_OR_RETURN(made.convs.emplace_back(), host.primitives.MakeConv(made.spec, filter));
    return absl::OkStatus();
  };
  if (const int tile = TileFrames(fusion.in_form); tile > 0) {
    for (int point = 0; point < tile + 2; ++point) {
      RETURN_IF_ERROR(add(PointFilter(conv, weights.conv->filter, tile, point)));
    }
  } else if (fusion.in_form == Form::kInt8) {
    RETURN_IF_ERROR(add(FilterForLevels(conv, weights)));
  } else {
    RETURN_IF_ERROR(add(weights.conv->filter));
  }
  ASSIGN_OR_RETURN(made.bias, host.device.Upload(weights.conv->bias, DType::kFp32));
  ASSIGN_OR_RETURN(made.gamma, host.device.Upload(weights.gamma, DType::kFp32));
  ASSIGN_OR_RETURN(made.out_gain, host.device.Upload(weights.out_gain, DType::kFp32));
  return std::make_unique<ConvOperator>(std::move(made));
}

}  // namespace vaestream::composed
