// Four frames of a narrow layer in Winograd's points, on either side, are the kernel of
// tile_kernel.cu alone.
#include <algorithm>

#include "absl/status/status_macros.h"
#include "kernels/forms/winograd.h"
#include "kernels/sets/sm90/device_conv.h"
#include "kernels/sets/sm90/packing.h"
#include "kernels/sets/sm90/tensor_map.h"
#include "kernels/sets/sm90/tile_params.h"

namespace vaestream::sm90 {
namespace {

constexpr int kFrames = MixArgs::kFrames;

// Of one point's filter.
Packing PackingOf(const Conv& conv) {
  return {.filters = conv.out_channels,
          .columns = kTileFilters,
          .taps = 9,
          .channels = conv.in_channels};
}

int ProductAt(Form form, int turn) {
  return form == Form::kWinograd4 ? kWinogradOrder[turn] : kShortReachOrder[turn];
}

Transform TransformOf(const ConvFusion& fusion) {
  Transform transform;
  if (fusion.epilogue.form != Form::kPlain) {
    transform = Winograd::AlongTime(fusion.epilogue.form).ForKernels();
  }
  if (fusion.in_form == Form::kPlain) return transform;
  const Winograd read = Winograd::AlongTime(fusion.in_form);
  for (int t = 0; t < kFrames; ++t) {
    std::ranges::transform(read.output[t], transform.output[t],
                           [](double share) { return static_cast<float>(share) / kTileUnit; });
  }
  return transform;
}

class BoundTile final : public BoundOperator {
 public:
  BoundTile(const DeviceConv& conv, Extent extent, double flops)
      : conv_(conv), flops_(upsamples() ? flops * 4 / 9 : flops) {
    const Epilogue& epilogue = conv.fusion.epilogue;
    params_ = {.reads = conv.fusion.in_form,
               .writes = epilogue.form,
               .weights = (upsamples() ? conv.weights.filter : conv.points).get(),
               .bias = AsFloats(conv.weights.bias),
               .gamma = AsFloats(conv.weights.gamma),
               .out_channels = conv.fusion.out_channels(),
               .norm = epilogue.norm,
               .epsilon = epilogue.epsilon,
               .channel_blocks = PackingOf(conv.fusion.conv).channel_blocks(),
               .transform = TransformOf(conv.fusion),
               .extent = extent,
               .tasks_across = CeilDiv(extent.width, kTileTask.width),
               .tasks_down = CeilDiv(extent.height, kTileTask.height)};
  }

  absl::Status Run(std::span<const Job> jobs, const RunContext& context) override {
    for (size_t job = 0; job < jobs.size(); job += kMaxJobs) {
      RETURN_IF_ERROR(Launch(jobs.subspan(job, std::min<size_t>(kMaxJobs, jobs.size() - job))));
    }
    size_t frames = 2 * jobs[0].kept.size() + (conv_.fusion.epilogue.residual ? kFrames : 0);
    for (const Pages& pages : jobs[0].outputs) frames += pages.size();
    if (upsamples()) frames *= 4;
    const size_t channels =
        jobs[0].inputs[0].size() * conv_.fusion.conv.in_channels + frames * params_.out_channels;
    const auto count = static_cast<double>(jobs.size());
    return context.Mark(
        "conv", count * flops_,
        count * static_cast<double>(channels * FrameBytes(params_.extent, 1, conv_.dtype)));
  }

 private:
  bool upsamples() const { return conv_.fusion.upsample > 1; }

  absl::Status Launch(std::span<const Job> jobs) const {
    TileParams params = params_;
    params.tasks = static_cast<int>(jobs.size()) * params.tasks_across * params.tasks_down;
    if (upsamples()) params.tasks *= 4;
    const PagedTensor input(jobs);
    ASSIGN_OR_RETURN(params.input, input.Encode(params.extent, conv_.fusion.conv.in_channels, 2,
                                                kTileBox, kRowBytes));
    for (size_t j = 0; j < jobs.size(); ++j) {
      for (int turn = 0; turn < (upsamples() ? kFrames : ProductsPerTile(params.reads)); ++turn) {
        const int page = upsamples() ? turn : PointOf(ProductAt(params.reads, turn));
        params.pages[j][turn] = input.Handle(jobs[j].inputs[0][page]);
      }
      params.outputs[j] = EpiloguePages(conv_.fusion.epilogue, jobs[j], 0, kFrames);
    }
    const int blocks = std::min(params.tasks, conv_.device.multiprocessors());
    return cuda::ToStatus(LaunchTile(params, blocks, conv_.device.stream()),
                          "launching a convolution of four frames");
  }

  const DeviceConv& conv_;
  const double flops_;
  TileParams params_;  // All but what depends on the jobs.
};

}  // namespace

bool TakesTileKernel(const ConvFusion& fusion, int frames) {
  if (frames != kFrames || fusion.out_channels() > kTileFilters) return false;
  if (fusion.upsample == 1) return ReadsPoints(fusion) && IsTile(fusion.in_form, frames);
  return fusion.epilogue.form == Form::kWinograd4 && !fusion.epilogue.residual;
}

absl::StatusOr<Buffer> UploadPoints(Device& device, const ConvFusion& fusion,
                                    std::span<const float> filter) {
  const Packing packing = PackingOf(fusion.conv);
  const int products = ProductsPerTile(fusion.in_form);
  std::vector<std::byte> packed(products * packing.bytes());
  for (int turn = 0; turn < products; ++turn) {
    packing.Pack(PointFilter(fusion.conv, filter, fusion.in_form, ProductAt(fusion.in_form, turn)),
                 DType::kFp16, std::span(packed).subspan(turn * packing.bytes()));
  }
  return device.Upload(packed);
}

std::unique_ptr<BoundOperator> BindTile(const DeviceConv& conv, LaunchShape shape, double flops) {
  return std::make_unique<BoundTile>(conv, shape.extent, flops);
}

}  // namespace vaestream::sm90
