#include <algorithm>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "kernels/forms/quantize.h"
#include "kernels/forms/winograd.h"
#include "kernels/sets/composed/operators.h"

namespace vaestream::composed {
namespace {

struct Layer {
  const Host& host;
  std::vector<std::unique_ptr<DenseConv>> convs;  // One, or one for each of Winograd's points.
  Buffer bias;
  Buffer gamma;
  float out_step;
};

using Plans = std::vector<std::unique_ptr<DenseConv::Plan>>;

// The workspace is the gathered input, the bare convolution's output, and the library's own.
// Winograd's points need only the last: each goes from its page to a scratch page.
class BoundConv final : public BoundOperator {
 public:
  BoundConv(const Layer& layer, const OpSpec& spec, OpShape shape, Plans plans)
      : layer_(layer),
        primitives_(layer.host.primitives),
        dtype_(layer.host.dtype),
        spec_(spec),
        in_(shape),
        out_(OutputShape(spec, shape)),
        by_points_(IsTile(spec.in_form, shape.frames)),
        in_frames_(spec.history() + shape.frames),
        gathers_(!by_points_ && (in_frames_ > 1 || spec.upsample > 1)),
        gathered_bytes_(in_frames_ * FrameBytes(out_.extent, spec.in_channels, dtype_)),
        sum_bytes_(out_.frames * FrameBytes(out_.extent, spec.out_channels, dtype_)),
        sum_offset_(gathers_ ? RoundUp(gathered_bytes_, kAddressAlignment) : 0),
        library_offset_(by_points_ ? 0 : sum_offset_ + RoundUp(sum_bytes_, kAddressAlignment)),
        plans_(std::move(plans)) {}

  size_t workspace_bytes() const override { return library_offset_ + plans_[0]->workspace_bytes(); }

  absl::Status Run(std::span<const Job> jobs, const RunContext& context) override {
    std::byte* sum = context.workspace + sum_offset_;
    for (const Job& job : jobs) {
      RETURN_IF_ERROR(Gather(job, context));
      for (size_t i = 0; i < plans_.size(); ++i) {
        RETURN_IF_ERROR(plans_[i]->Run(gathers_ ? context.workspace : job.input[i],
                                       by_points_ ? job.scratch[i] : sum,
                                       context.workspace + library_offset_));
      }
      RETURN_IF_ERROR(context.Mark("conv", Flops(spec_, in_), gathered_bytes_ + sum_bytes_));
      if (Mixes(spec_, in_.frames)) {
        RETURN_IF_ERROR(Mix(job, sum, context));
      } else {
        RETURN_IF_ERROR(spec_.pixels ? ToPixels(job, sum, context) : Epilogue(job, sum, context));
      }
    }
    return absl::OkStatus();
  }

 private:
  absl::Status Gather(const Job& job, const RunContext& context) {
    if (!gathers_) return absl::OkStatus();
    GatherArgs args = {.out = context.workspace,
                       .frames = in_frames_,
                       .extent = in_.extent,
                       .pixel_bytes = static_cast<int>(spec_.in_channels * ByteSize(dtype_)),
                       .factor = spec_.upsample,
                       .widens = spec_.in_form == Form::kInt8};
    std::ranges::copy(job.input, args.in);
    RETURN_IF_ERROR(primitives_.Gather(args));
    const size_t read =
        in_frames_ * FrameBytes(in_.extent, spec_.in_channels, dtype_, spec_.in_form);
    return context.Mark(spec_.upsample > 1 ? "upsample" : "cat_pad", 0, read + gathered_bytes_);
  }

  absl::Status Epilogue(const Job& job, const std::byte* sum, const RunContext& context) {
    EpilogueArgs args = {.frames = out_.frames,
                         .pixels = out_.extent.pixels(),
                         .channels = spec_.out_channels,
                         .in_pitch = spec_.filters(),
                         .gamma = AsFloats(layer_.gamma),
                         .norm = spec_.norm,
                         .step = spec_.out_form == Form::kInt8 ? layer_.out_step : 0};
    const bool normed = spec_.norm != Norm::kNone;
    for (int t = 0; t < out_.frames; ++t) {
      const int64_t filter = int64_t{t % spec_.time_split} * spec_.out_channels;
      const int64_t element = t / spec_.time_split * args.pixels * args.in_pitch + filter;
      args.frame[t] = {.in = sum + element * ByteSize(dtype_),
                       .bias = AsFloats(layer_.bias) + filter,
                       .residual = spec_.residual ? job.residual[t] : nullptr,
                       .raw = spec_.raw ? job.raw[t] : nullptr,
                       .normed = normed ? job.normed[t] : nullptr};
    }
    RETURN_IF_ERROR(primitives_.Epilogue(args));
    RETURN_IF_ERROR(KeepFirstFrame(layer_.host.device, dtype_, spec_, out_, job));
    return context.Mark(normed ? "norm" : "bias", 0,
                        sum_bytes_ * (1 + spec_.residual + spec_.raw + normed));
  }

  absl::Status Mix(const Job& job, const std::byte* sum, const RunContext& context) {
    MixArgs args = PlanMix(spec_, out_);
    args.bias = AsFloats(layer_.bias);
    args.gamma = AsFloats(layer_.gamma);
    MixArgs::Tile& tile = args.tile[args.tiles++] = TileOf(spec_, job);
    for (int t = 0; t < out_.frames && !by_points_; ++t) {
      tile.in[t] = sum + t * (sum_bytes_ / out_.frames);
    }
    RETURN_IF_ERROR(primitives_.Mix(args));
    return context.Mark("mix", 0, MixBytes(spec_, out_, dtype_));
  }

  absl::Status ToPixels(const Job& job, const std::byte* sum, const RunContext& context) {
    RETURN_IF_ERROR(primitives_.ToPixels({.in = sum,
                                          .bias = AsFloats(layer_.bias),
                                          .pixels = out_.frames * out_.extent.pixels(),
                                          .width = out_.extent.width,
                                          .channels = spec_.out_channels,
                                          .patch = spec_.patch,
                                          .target = job.pixels}));
    const size_t written = PixelBytes(out_.extent.Scaled(spec_.patch), job.pixels.format);
    return context.Mark("pixels", 0, sum_bytes_ + out_.frames * written);
  }

  const Layer& layer_;
  Primitives& primitives_;
  const DType dtype_;
  const OpSpec& spec_;
  const OpShape in_;
  const OpShape out_;
  const bool by_points_;
  const int in_frames_;
  const bool gathers_;
  const size_t gathered_bytes_;
  const size_t sum_bytes_;
  const size_t sum_offset_;
  const size_t library_offset_;
  const Plans plans_;
};

class ConvOperator final : public Operator {
 public:
  ConvOperator(const OpSpec& spec, Layer layer) : Operator(spec), layer_(std::move(layer)) {}

 private:
  absl::StatusOr<std::unique_ptr<BoundOperator>> BindValid(OpShape shape) override {
    const bool by_points = IsTile(spec().in_form, shape.frames);
    Plans plans;
    for (const auto& conv : std::span(layer_.convs).last(by_points ? layer_.convs.size() : 1)) {
      ASSIGN_OR_RETURN(
          plans.emplace_back(),
          conv->MakePlan({by_points ? 1 : shape.frames, shape.extent.Scaled(spec().upsample)}));
    }
    return std::make_unique<BoundConv>(layer_, spec(), shape, std::move(plans));
  }

  const Layer layer_;
};

// The filter that gives, from 8-bit levels held as numbers, what integer arithmetic would.
std::vector<float> FilterForLevels(const OpSpec& spec, const OpWeights& weights) {
  auto [filter, scale] = QuantizeFilter(spec, weights);
  for (size_t i = 0; i < filter.size(); ++i) filter[i] *= scale[i / spec.filter_size()];
  return std::move(filter);
}

}  // namespace

absl::StatusOr<std::unique_ptr<Operator>> MakeConv(const Host& host, const OpSpec& spec,
                                                   const OpWeights& weights) {
  Layer layer = {.host = host, .out_step = weights.out_step};
  const auto add = [&](const OpSpec& conv, std::span<const float> filter) -> absl::Status {
    ASSIGN_OR_RETURN(layer.convs.emplace_back(), host.primitives.MakeConv(conv, filter));
    return absl::OkStatus();
  };
  if (const int tile = TileFrames(spec.in_form); tile > 0) {
    for (int point = 0; point < tile + 2; ++point) {
      RETURN_IF_ERROR(add(PointSpec(spec), PointFilter(spec, weights.filter, point)));
    }
  } else if (spec.in_form == Form::kInt8) {
    RETURN_IF_ERROR(add(spec, FilterForLevels(spec, weights)));
  } else {
    RETURN_IF_ERROR(add(spec, weights.filter));
  }
  ASSIGN_OR_RETURN(layer.bias, host.device.Upload(weights.bias, DType::kFp32));
  ASSIGN_OR_RETURN(layer.gamma, host.device.Upload(weights.gamma, DType::kFp32));
  return std::make_unique<ConvOperator>(spec, std::move(layer));
}

}  // namespace vaestream::composed
