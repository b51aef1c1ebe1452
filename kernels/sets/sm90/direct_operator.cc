// A direct convolution is the kernel of conv_kernel.cu and then, for what KernelShare leaves out,
// one pass over its sums.
#include <algorithm>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "kernels/sets/sm90/conv_tiling.h"
#include "kernels/sets/sm90/device_conv.h"
#include "kernels/sets/sm90/tensor_map.h"

namespace vaestream::sm90 {
namespace {

class BoundDirect final : public BoundOperator {
 public:
  BoundDirect(const DeviceConv& conv, LaunchShape shape, double flops, std::optional<Tile> tile)
      : conv_(conv),
        fusion_(conv.fusion),
        share_(KernelShare(fusion_, shape.frames)),
        layout_(FilterLayout::Of(fusion_)),
        in_(shape),
        out_(fusion_.OutputShape(shape)),
        flops_(fusion_.upsample > 1 ? flops * 4 / 9 : flops),
        tile_(tile),
        epilogue_(*conv.passes, conv.device, conv.dtype,
                  {.epilogue = Remainder(),
                   .shape = out_,
                   .channels = fusion_.out_channels(),
                   .bias = AsFloats(conv.zeros),
                   .gamma = AsFloats(conv.weights.gamma),
                   .int8_gain = AsFloats(conv.weights.out_gain)}) {}

  absl::Status Run(std::span<const Job> jobs, const RunContext& context) override {
    const size_t most = std::min(kMaxJobs, kMaxOutputFrames / out_.frames);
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
  // The part of the epilogue that the kernel does not do.
  Epilogue Remainder() const {
    Epilogue rest = fusion_.epilogue;
    rest.raw = rest.residual = false;
    if (share_.epilogue.normed()) rest.norm = NormMode::kNone;
    return rest;
  }

  absl::Status Launch(std::span<const Job> jobs, int first_frame, int frames) const {
    const int count = static_cast<int>(jobs.size());
    const int multiprocessors = conv_.device.multiprocessors();
    const LaunchShape shape = {frames, in_.extent};
    const Tile tile = tile_ ? *tile_ : ChooseTile(share_, shape, count, multiprocessors);
    ConvParams params = LayOut(share_, shape, count, tile);
    params.weights = conv_.weights.filter.get();
    params.bias = conv_.weights.bias.get();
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
      for (int t = 0; t < out_.frames; ++t) {
        params.outputs[j * out_.frames + t] = {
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

  int InputPages(int frames) const { return fusion_.extra_frames() + frames; }

  // Where the kernel stores a sum, if anywhere. A later pass works in place if it can.
  void* SumPage(const Job& job, int frame) const {
    if (!job.scratch.empty()) return job.scratch[frame];
    if (fusion_.epilogue.raw) return job.outputs.front()[frame];
    return share_.epilogue.normed() ? nullptr : job.outputs.back()[frame];
  }

  double ConvBytes(const Job& job) const {
    const size_t read = InputPages(in_.frames) * PageBytes(in_.extent, fusion_.conv.in_channels,
                                                           conv_.dtype, share_.in_form);
    const Epilogue& done = share_.epilogue;
    const size_t written =
        fusion_.pixels ? PixelBytes(out_.extent.Scaled(fusion_.pixels->patch), job.pixels.format)
                       : (done.residual + 1 + (done.raw && done.normed())) *
                             FrameBytes(out_.extent, fusion_.out_channels(), conv_.dtype);
    return static_cast<double>(read + out_.frames * written);
  }

  const DeviceConv& conv_;
  const ConvFusion& fusion_;
  const ConvFusion share_;
  const FilterLayout layout_;
  const LaunchShape in_;
  const LaunchShape out_;
  const double flops_;
  const std::optional<Tile> tile_;
  const EpiloguePass epilogue_;
};

}  // namespace

std::vector<std::string> DirectKernels(const ConvFusion& fusion, int frames) {
  std::vector<std::string> names;
  for (const Tile tile : CandidateTiles(KernelShare(fusion, frames))) {
    names.push_back(absl::StrCat("tile ", tile.filters, "x", tile.subtiles));
  }
  return names;
}

std::unique_ptr<BoundOperator> BindDirect(const DeviceConv& conv, LaunchShape shape, double flops,
                                          std::optional<int> kernel) {
  std::optional<Tile> tile;
  if (kernel) tile = CandidateTiles(KernelShare(conv.fusion, shape.frames)).at(*kernel);
  return std::make_unique<BoundDirect>(conv, shape, flops, tile);
}

}  // namespace vaestream::sm90
