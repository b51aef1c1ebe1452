// A convolution is the kernel of conv_kernel.cu and then, for what KernelShare leaves out, one pass
// over its sums.
#include <algorithm>
#include <utility>

#include "absl/status/status_macros.h"
#include "kernels/sets/cuda/launch.h"
#include "kernels/sets/epilogue_pass.h"
#include "kernels/sets/sm90/conv_tiling.h"
#include "kernels/sets/sm90/conv_weights.h"
#include "kernels/sets/sm90/operators.h"
#include "kernels/sets/sm90/quantize_kernel.h"
#include "kernels/sets/sm90/tensor_map.h"

namespace vaestream::sm90 {
namespace {

struct DeviceConv {
  cuda::CudaDevice& device;
  DType dtype;
  ConvFusion fusion;
  PackedWeights weights;
  Buffer zeros;  // The bias for a pass over sums that have theirs.
};

class BoundConv final : public BoundOperator, private EpilogueKernels {
 public:
  // `tile` replaces the one that ChooseTile would give.
  BoundConv(const DeviceConv& conv, LaunchShape shape, double flops, std::optional<Tile> tile)
      : conv_(conv),
        fusion_(conv.fusion),
        share_(KernelShare(fusion_, shape.frames)),
        layout_(FilterLayout::Of(fusion_)),
        in_(shape),
        out_(fusion_.OutputShape(shape)),
        flops_(fusion_.upsample > 1 ? flops * 4 / 9 : flops),
        tile_(tile),
        by_points_(IsTile(fusion_.in_form, shape.frames)),
        sums_(PagesFor(fusion_.in_form, out_.frames)),
        epilogue_(*this, conv.device, conv.dtype,
                  {.epilogue = Remainder(),
                   .sums_form = fusion_.in_form,
                   .shape = out_,
                   .channels = fusion_.out_channels(),
                   .bias = by_points_ ? Bias() : AsFloats(conv.zeros),
                   .gamma = AsFloats(conv.weights.gamma),
                   .int8_gain = AsFloats(conv.weights.out_gain)}) {}

  absl::Status Run(std::span<const Job> jobs, const RunContext& context) override {
    const size_t most = std::min(kMaxJobs, kMaxOutputFrames / sums_);
    const int frames = fusion_.pixels ? kPixelFrames : in_.frames;
    for (size_t job = 0; job < jobs.size(); job += most) {
      for (int frame = 0; frame < in_.frames; frame += frames) {
        RETURN_IF_ERROR(Launch(jobs.subspan(job, std::min(most, jobs.size() - job)), frame,
                               std::min(frames, in_.frames - frame)));
      }
    }
    const auto count = static_cast<double>(jobs.size());
    RETURN_IF_ERROR(context.Mark("conv", count * flops_, count * ConvBytes(jobs[0])));
    return epilogue_.Run(jobs, [this](const Job& job, int t) { return SumPage(job, t); }, context);
  }

 private:
  absl::Status Finish(const EpilogueArgs& args) override {
    cudaStream_t stream = conv_.device.stream();
    return cuda::ToStatus(args.int8_gain != nullptr
                              ? LaunchQuantize(args, stream)
                              : cuda::LaunchNormSilu(args, conv_.dtype, stream),
                          "launching the norm");
  }

  absl::Status Mix(const MixArgs& args) override {
    return cuda::ToStatus(cuda::LaunchMix(args, conv_.device.stream()), "mixing frames");
  }

  // The part of the epilogue that the kernel does not do.
  Epilogue Remainder() const {
    Epilogue rest = fusion_.epilogue;
    if (!by_points_) rest.raw = rest.residual = false;
    if (share_.epilogue.normed()) rest.norm = NormMode::kNone;
    return rest;
  }

  absl::Status Launch(std::span<const Job> jobs, int first_frame, int frames) const {
    const int count = static_cast<int>(jobs.size());
    const int multiprocessors = conv_.device.multiprocessors();
    const LaunchShape shape = {frames, in_.extent};
    const Tile tile = tile_ ? *tile_ : ChooseTile(share_, shape, count, multiprocessors);
    ConvParams params = LayOut(share_, shape, count, tile);
    // A clip's first frame takes the filter of the last point.
    const int64_t skipped_points = by_points_ ? 0 : layout_.points - 1;
    params.weights = conv_.weights.filter.get() +
                     skipped_points * layout_.time_tap_size() * layout_.channel_bytes;
    params.bias = by_points_ ? AsFloats(conv_.weights.bias) : Bias();
    params.scale = AsFloats(conv_.weights.scale);
    params.gamma = AsFloats(conv_.weights.gamma);
    const PagedTensor input(jobs);
    ASSIGN_OR_RETURN(params.input,
                     input.Encode(in_.extent, fusion_.conv.in_channels, layout_.channel_bytes,
                                  InputBox(fusion_, tile), kRowBytes));
    for (int j = 0; j < count; ++j) {
      const Job& job = jobs[j];
      for (int t = 0; t < InputPages(frames); ++t) {
        params.pages[j][t] = input.Handle(job.inputs[0][first_frame + t]);
      }
      if (fusion_.pixels) {
        params.pixels[j] = job.pixels.After(first_frame, out_.extent.Scaled(fusion_.pixels->patch));
        continue;
      }
      for (int t = 0; t < sums_; ++t) {
        params.outputs[j * sums_ + t] = {
            .residual = share_.epilogue.residual ? job.inputs[1][t] : nullptr,
            .raw = SumPage(job, t),
            .normed = share_.epilogue.normed() ? job.outputs.back()[t] : nullptr};
      }
    }
    return cuda::ToStatus(
        LaunchConv(params, tile, conv_.dtype, fusion_.in_form == Form::kInt8,
                   std::min(params.tasks, multiprocessors), conv_.device.stream()),
        "launching a convolution");
  }

  int InputPages(int frames) const {
    return fusion_.extra_frames() + PagesFor(fusion_.in_form, frames);
  }

  const float* Bias() const {
    const int64_t zeros = layout_.points > 1 ? int64_t{layout_.points} * layout_.padded_filters : 0;
    return AsFloats(conv_.weights.bias) + zeros;
  }

  // Where the kernel stores a sum, if anywhere. A later pass works in place if it can.
  void* SumPage(const Job& job, int frame) const {
    if (!job.scratch.empty()) return job.scratch[frame];
    if (fusion_.epilogue.raw) return job.outputs.front()[frame];
    return share_.epilogue.normed() ? nullptr : job.outputs.back()[frame];
  }

  double ConvBytes(const Job& job) const {
    const size_t read = InputPages(in_.frames) * PageBytes(in_.extent, fusion_.conv.in_channels,
                                                           conv_.dtype, fusion_.in_form);
    const Epilogue& done = share_.epilogue;
    const size_t written =
        fusion_.pixels ? PixelBytes(out_.extent.Scaled(fusion_.pixels->patch), job.pixels.format)
                       : (done.residual + 1 + (done.raw && done.normed())) *
                             FrameBytes(out_.extent, fusion_.out_channels(), conv_.dtype);
    return static_cast<double>(read + sums_ * written);
  }

  const DeviceConv& conv_;
  const ConvFusion& fusion_;
  const ConvFusion share_;
  const FilterLayout layout_;
  const LaunchShape in_;
  const LaunchShape out_;
  const double flops_;
  const std::optional<Tile> tile_;
  const bool by_points_;
  const int sums_;  // Frames or points that the kernel makes for one job.
  const EpiloguePass epilogue_;
};

class ConvOperator final : public Operator {
 public:
  explicit ConvOperator(DeviceConv conv) : conv_(std::move(conv)) {}

 private:
  absl::StatusOr<std::unique_ptr<BoundOperator>> BindValid(LaunchShape shape,
                                                           std::optional<int> kernel) override {
    std::optional<Tile> tile;
    if (kernel) tile = CandidateTiles(KernelShare(conv_.fusion, shape.frames)).at(*kernel);
    return std::make_unique<BoundConv>(conv_, shape, Flops(fused(), shape), tile);
  }

  const DeviceConv conv_;
};

}  // namespace

Requirements ConvRequirements(const ConvFusion& fusion) {
  Requirements needs = fusion.BasicRequirements();
  // Sums in 16 bits cannot wait for their pass in a page of 8-bit levels.
  if (fusion.epilogue.form == Form::kInt8 && !fusion.epilogue.raw) {
    for (int frames = 1; frames <= needs.most_frames; ++frames)
      needs.scratch_pages[frames] = frames;
  }
  return needs;
}

absl::StatusOr<std::unique_ptr<Operator>> MakeConv(cuda::CudaDevice& device, DType dtype,
                                                   const ConvFusion& fusion,
                                                   const FusionWeights& weights) {
  DeviceConv conv = {.device = device, .dtype = dtype, .fusion = fusion};
  ASSIGN_OR_RETURN(conv.weights, UploadWeights(device, dtype, fusion, weights));
  ASSIGN_OR_RETURN(conv.zeros,
                   device.Upload(std::vector<float>(fusion.out_channels()), DType::kFp32));
  return std::make_unique<ConvOperator>(std::move(conv));
}

}  // namespace vaestream::sm90
