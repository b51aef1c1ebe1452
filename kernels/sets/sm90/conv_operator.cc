// A convolution is the kernel of conv_kernel.cu and then, for what KernelSpec leaves out, one pass
// over its sums.
#include <algorithm>
#include <utility>

#include "absl/status/status_macros.h"
#include "kernels/forms/winograd.h"
#include "kernels/sets/cuda/launch.h"
#include "kernels/sets/sm90/conv_tiling.h"
#include "kernels/sets/sm90/conv_weights.h"
#include "kernels/sets/sm90/operators.h"
#include "kernels/sets/sm90/quantize_kernel.h"
#include "kernels/sets/sm90/tensor_map.h"

namespace vaestream::sm90 {
namespace {

struct Layer {
  cuda::CudaDevice& device;
  DType dtype;
  PackedWeights weights;
  Buffer zeros;  // The bias for a pass over sums that have theirs.
  float out_step;
};

class BoundConv final : public BoundOperator {
 public:
  BoundConv(const Layer& layer, const OpSpec& spec, OpShape shape)
      : layer_(layer),
        spec_(spec),
        kernel_(KernelSpec(spec, shape.frames)),
        form_(ConvForm::Of(spec)),
        in_(shape),
        out_(OutputShape(spec, shape)),
        by_points_(IsTile(spec.in_form, shape.frames)),
        sums_(PagesFor(spec.in_form, out_.frames)),
        frame_bytes_(FrameBytes(out_.extent, spec.out_channels, layer.dtype)) {}

  size_t workspace_bytes() const override { return 0; }

  absl::Status Run(std::span<const Job> jobs, const RunContext& context) override {
    const size_t most = std::min(kMaxJobs, kMaxOutputFrames / sums_);
    const int frames = spec_.pixels ? kPixelFrames : in_.frames;
    for (size_t job = 0; job < jobs.size(); job += most) {
      for (int frame = 0; frame < in_.frames; frame += frames) {
        RETURN_IF_ERROR(Launch(jobs.subspan(job, std::min(most, jobs.size() - job)), frame,
                               std::min(frames, in_.frames - frame)));
      }
    }
    const auto count = static_cast<double>(jobs.size());
    const double folded = spec_.upsample > 1 ? 4.0 / 9 : 1;
    RETURN_IF_ERROR(
        context.Mark("conv", count * folded * Flops(spec_, in_), count * ConvBytes(jobs[0])));
    if (Mixes(spec_, in_.frames)) return Mix(jobs, context);
    if (spec_.norm != kernel_.norm) {
      RETURN_IF_ERROR(Normalize(jobs, context));
    }
    for (const Job& job : jobs) {
      RETURN_IF_ERROR(KeepFirstFrame(layer_.device, layer_.dtype, spec_, out_, job));
    }
    return absl::OkStatus();
  }

 private:
  absl::Status Launch(std::span<const Job> jobs, int first_frame, int frames) const {
    const int count = static_cast<int>(jobs.size());
    const int multiprocessors = layer_.device.multiprocessors();
    const Tile tile = ChooseTile(kernel_, {frames, in_.extent}, count, multiprocessors);
    ConvParams params = LayOut(kernel_, {frames, in_.extent}, count, tile);
    // A clip's first frame takes the filter of the last point.
    const int64_t skipped_points = by_points_ ? 0 : form_.points - 1;
    params.weights =
        layer_.weights.filter.get() + skipped_points * form_.time_tap_size() * form_.channel_bytes;
    params.bias = by_points_ ? AsFloats(layer_.weights.bias) : Bias();
    params.scale = AsFloats(layer_.weights.scale);
    params.gamma = AsFloats(layer_.weights.gamma);
    const PagedTensor input(jobs);
    ASSIGN_OR_RETURN(params.input, input.Encode(in_.extent, spec_.in_channels, form_.channel_bytes,
                                                InputBox(spec_, tile), kRowBytes));
    for (int j = 0; j < count; ++j) {
      for (int t = 0; t < spec_.history() + PagesFor(spec_.in_form, frames); ++t) {
        params.pages[j][t] = input.Handle(jobs[j].input[first_frame + t]);
      }
      if (spec_.pixels) {
        PixelTarget& target = params.pixels[j] = jobs[j].pixels;
        target.data = static_cast<std::byte*>(target.data) + first_frame * PixelFrameBytes(jobs[j]);
        continue;
      }
      for (int t = 0; t < sums_; ++t) {
        params.outputs[j * sums_ + t] = {
            .residual = kernel_.residual ? jobs[j].residual[t] : nullptr,
            .raw = SumPage(jobs[j], t),
            .normed = kernel_.norm != Norm::kNone ? jobs[j].normed[t] : nullptr};
      }
    }
    return cuda::ToStatus(
        LaunchConv(params, tile, layer_.dtype, spec_.in_form == Form::kInt8,
                   std::min(params.tasks, multiprocessors), layer_.device.stream()),
        "launching a convolution");
  }

  const float* Bias() const {
    const int64_t zeros = form_.points > 1 ? int64_t{form_.points} * form_.padded_filters : 0;
    return AsFloats(layer_.weights.bias) + zeros;
  }

  // Where the kernel stores a sum, if anywhere. A later pass works in place if it can.
  void* SumPage(const Job& job, int frame) const {
    if (ScratchPages(spec_, in_.frames) > 0) return job.scratch[frame];
    if (spec_.raw) return job.raw[frame];
    return kernel_.norm != Norm::kNone ? nullptr : job.normed[frame];
  }

  absl::Status Mix(std::span<const Job> jobs, const RunContext& context) const {
    OpSpec rest = spec_;
    if (!by_points_) rest.raw = rest.residual = false;
    MixArgs args = PlanMix(rest, out_);
    args.bias = by_points_ ? Bias() : AsFloats(layer_.zeros);
    args.gamma = AsFloats(layer_.weights.gamma);
    for (const Job& job : jobs) {
      MixArgs::Tile& tile = args.tile[args.tiles++] = TileOf(rest, job);
      for (int t = 0; t < sums_; ++t) tile.in[t] = SumPage(job, t);
      if (args.tiles < std::ssize(args.tile) && &job != &jobs.back()) continue;
      RETURN_IF_ERROR(
          cuda::ToStatus(cuda::LaunchMix(args, layer_.device.stream()), "mixing frames"));
      args.tiles = 0;
    }
    return context.Mark("mix", 0,
                        static_cast<double>(jobs.size()) * MixBytes(rest, out_, layer_.dtype));
  }

  absl::Status Normalize(std::span<const Job> jobs, const RunContext& context) const {
    const bool rounds = spec_.out_form == Form::kInt8;
    EpilogueArgs args = {.pixels = out_.extent.pixels(),
                         .channels = spec_.out_channels,
                         .in_pitch = spec_.out_channels,
                         .gamma = AsFloats(layer_.weights.gamma),
                         .norm = spec_.norm,
                         .step = layer_.out_step};
    cudaStream_t stream = layer_.device.stream();
    const int total = static_cast<int>(jobs.size()) * out_.frames;
    for (int i = 0; i < total; ++i) {
      const Job& job = jobs[i / out_.frames];
      args.frame[args.frames++] = {.in = SumPage(job, i % out_.frames),
                                   .bias = AsFloats(layer_.zeros),
                                   .normed = job.normed[i % out_.frames]};
      if (args.frames < std::ssize(args.frame) && i + 1 < total) continue;
      RETURN_IF_ERROR(cuda::ToStatus(
          rounds ? LaunchQuantize(args, stream) : cuda::LaunchNormSilu(args, layer_.dtype, stream),
          "launching the norm"));
      args.frames = 0;
    }
    return context.Mark(rounds ? "quantize" : "norm", 0,
                        (rounds ? 1.5 : 2) * static_cast<double>(total * frame_bytes_));
  }

  size_t PixelFrameBytes(const Job& job) const {
    return PixelBytes(out_.extent.Scaled(spec_.patch), job.pixels.format);
  }

  double ConvBytes(const Job& job) const {
    const size_t read = (spec_.history() + PagesFor(spec_.in_form, in_.frames)) *
                        FrameBytes(in_.extent, spec_.in_channels, layer_.dtype, spec_.in_form);
    const int passes = kernel_.residual + 1 + (kernel_.raw && kernel_.norm != Norm::kNone);
    return static_cast<double>(
        read + sums_ * (spec_.pixels ? PixelFrameBytes(job) : passes * frame_bytes_));
  }

  const Layer& layer_;
  const OpSpec& spec_;
  const OpSpec kernel_;
  const ConvForm form_;
  const OpShape in_;
  const OpShape out_;
  const bool by_points_;
  const int sums_;  // Frames or points that the kernel makes for one job.
  const size_t frame_bytes_;
};

class ConvOperator final : public Operator {
 public:
  ConvOperator(const OpSpec& spec, Layer layer) : Operator(spec), layer_(std::move(layer)) {}

 private:
  absl::StatusOr<std::unique_ptr<BoundOperator>> BindValid(OpShape shape) override {
    return std::make_unique<BoundConv>(layer_, spec(), shape);
  }

  const Layer layer_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Operator>> MakeConv(cuda::CudaDevice& device, DType dtype,
                                                   const OpSpec& spec, const OpWeights& weights) {
  Layer layer = {.device = device, .dtype = dtype, .out_step = weights.out_step};
  ASSIGN_OR_RETURN(layer.weights, UploadWeights(device, dtype, spec, weights));
  ASSIGN_OR_RETURN(layer.zeros, device.Upload(std::vector<float>(spec.out_channels), DType::kFp32));
  return std::make_unique<ConvOperator>(spec, std::move(layer));
}

}  // namespace vaestream::sm90
