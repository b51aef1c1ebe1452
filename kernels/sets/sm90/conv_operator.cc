// Which of device_conv.h's kernels runs a convolution, and in which form it is best read.
#include <utility>

#include "absl/status/status_macros.h"
#include "kernels/sets/cuda/launch.h"
#include "kernels/sets/sm90/device_conv.h"
#include "kernels/sets/sm90/operators.h"
#include "kernels/sets/sm90/quantize_kernel.h"
#include "kernels/sets/sm90/tall_mix_kernel.h"
#include "kernels/sets/sm90/tile_params.h"

namespace vaestream::sm90 {
namespace {

class Passes final : public EpilogueKernels {
 public:
  Passes(cudaStream_t stream, DType dtype) : stream_(stream), dtype_(dtype) {}

  absl::Status Finish(const EpilogueArgs& args) override {
    return cuda::ToStatus(args.int8_gain != nullptr ? LaunchQuantize(args, stream_)
                                                    : cuda::LaunchNormSilu(args, dtype_, stream_),
                          "launching the norm");
  }

  absl::Status Mix(const MixArgs& args) override {
    return cuda::ToStatus(cuda::LaunchMix(args, stream_), "mixing frames");
  }

  absl::Status MixBands(const BandArgs& args) override {
    const auto launch = args.frames > 1 && args.rows == 6 ? LaunchTallMix : cuda::LaunchMixBands;
    return cuda::ToStatus(launch(args, stream_), "mixing bands");
  }

 private:
  cudaStream_t stream_;
  const DType dtype_;
};

class ConvOperator final : public Operator {
 public:
  explicit ConvOperator(DeviceConv conv) : conv_(std::move(conv)) {}

 private:
  absl::StatusOr<std::unique_ptr<BoundOperator>> BindValid(LaunchShape shape,
                                                           std::optional<int> kernel) override {
    const Form form = FormOfLaunch(conv_.fusion.in_form, shape.frames);
    const double flops = Flops(fused(), shape);
    if (TakesTileKernel(conv_.fusion, shape.frames)) return BindTile(conv_, shape, flops);
    return (BandRows(form) > 0 ? BindBands : BindDirect)(conv_, shape, flops, kernel);
  }

  const DeviceConv conv_;
};

}  // namespace

std::string_view WhyConvDeclined(const ConvFusion& fusion) {
  const Window& window = fusion.conv.window;
  if (window.halo > 1) return "it has at most 3x3 taps in space";
  if (window.halo > 0 && window.space != Padding::kZeros) return "TMA pads only with zeros";
  if (fusion.upsample > 1 && (fusion.upsample != 2 || window.halo != 1 || fusion.time_split > 1)) {
    return "it folds only 2x upsampling, into 3x3 taps";
  }
  if (fusion.pixels && (window.time_taps() != 3 || fusion.pixels->patch > 2)) {
    return "its pixels come from three taps in time, in patches of up to 2x2";
  }
  if (ReadsPoints(fusion) && !TakesTileKernel(fusion, TileFrames(fusion.in_form))) {
    return "it reads tiles without bands only for four frames of a narrow layer";
  }
  if (fusion.epilogue.form == Form::kShortReach4 && fusion.in_form != Form::kWinograd4) {
    return "it writes F4s only from F4";
  }
  return "";
}

Form ConvForm(const ConvFusion& fusion, int frames, bool int8) {
  // Bands save arithmetic, which grows with the width squared, and add a pass over memory.
  constexpr int kLeastBandWidth = 128;
  // Tall bands cost accuracy, so only the widest layers take them. There they take less time in
  // fp16 than a direct convolution would in 8 bits.
  const Form banded = BandedForm(fusion, frames);
  if (banded == Form::kNested4x4 && fusion.least_width() >= 256) return Form::kNested4x6;
  if (banded == Form::kNested2x4 && fusion.least_width() >= 512) return Form::kNested2x6;
  if (int8 && fusion.CanRead(Form::kInt8)) return Form::kInt8;
  if (fusion.conv.in_channels >= kLeastBandWidth) return banded;
  const bool fills_tile =
      fusion.least_width() == kTileFilters && fusion.out_channels() == kTileFilters;
  if (!fills_tile || banded != Form::kNested4x4) return Form::kPlain;
  // A sum that is not kept as a residual is the last block's. The head reads only its last two
  // frames again, so there one more product spares a rebuild one step of all that comes before.
  const bool last = fusion.epilogue.residual && !fusion.epilogue.raw;
  return last ? Form::kShortReach4 : Form::kWinograd4;
}

Requirements ConvRequirements(const ConvFusion& fusion) {
  Requirements needs = fusion.BasicRequirements();
  const Epilogue& epilogue = fusion.epilogue;
  const auto for_each_frame = [&](Form form) {
    needs.scratch_form = form;
    for (int frames = 1; frames <= needs.most_frames; ++frames)
      needs.scratch_pages[frames] = frames;
  };
  if (ReadsPoints(fusion)) {
    needs.scratch_pages = {};
  } else if (fusion.in_form == Form::kBands) {
    if (epilogue.form != Form::kBands) for_each_frame(Form::kBands);
  } else if (BandRows(fusion.in_form) == 0 && !epilogue.raw &&
             (epilogue.form == Form::kInt8 || BandRows(epilogue.form) > 0)) {
    // Plain sums cannot wait for their pass in a page of such a form.
    for_each_frame(Form::kPlain);
  }
  return needs;
}

std::vector<std::string> ConvKernels(const ConvFusion& fusion, int frames) {
  const Form form = FormOfLaunch(fusion.in_form, frames);
  if (TakesTileKernel(fusion, frames)) return {"four frames"};
  return BandRows(form) > 0 ? BandKernels(fusion) : DirectKernels(fusion, frames);
}

absl::StatusOr<std::unique_ptr<Operator>> MakeConv(cuda::CudaDevice& device, DType dtype,
                                                   const ConvFusion& fusion,
                                                   const FusionWeights& weights) {
  DeviceConv conv = {device, dtype, fusion, std::make_unique<Passes>(device.stream(), dtype)};
  ASSIGN_OR_RETURN(conv.weights, UploadWeights(device, dtype, fusion, weights));
  if (BandRows(fusion.in_form) > 0) {
    ASSIGN_OR_RETURN(conv.points, UploadPlanes(device, fusion, weights.conv->filter));
  } else if (ReadsPoints(fusion)) {
    ASSIGN_OR_RETURN(conv.points, UploadPoints(device, fusion, weights.conv->filter));
  }
  ASSIGN_OR_RETURN(conv.zeros,
                   device.Upload(std::vector<float>(fusion.out_channels()), DType::kFp32));
  return std::make_unique<ConvOperator>(std::move(conv));
}

}  // namespace vaestream::sm90
