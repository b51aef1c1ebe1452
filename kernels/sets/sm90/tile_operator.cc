// A narrow layer in Form::kWinograd4 is the kernel of tile_kernel.cu alone.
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
constexpr int kPoints = MixArgs::kPoints;

// Of one point's filter.
Packing PackingOf(const Conv& conv) {
  return {.filters = conv.out_channels,
          .columns = kTileFilters,
          .taps = 9,
          .channels = conv.in_channels};
}

class BoundTile final : public BoundOperator {
 public:
  BoundTile(const DeviceConv& conv, Extent extent, double flops) : conv_(conv), flops_(flops) {
    const Epilogue& epilogue = conv.fusion.epilogue;
    params_ = {.weights = conv.points.get(),
               .bias = AsFloats(conv.weights.bias),
               .gamma = AsFloats(conv.weights.gamma),
               .out_channels = conv.fusion.out_channels(),
               .norm = epilogue.norm,
               .epsilon = epilogue.epsilon,
               .to_points = epilogue.form != Form::kPlain,
               .channel_blocks = PackingOf(conv.fusion.conv).channel_blocks(),
               .transform = Winograd(kFrames).ForKernels(),
               .extent = extent,
               .tasks_across = CeilDiv(extent.width, kTileTask.width),
               .tasks_down = CeilDiv(extent.height, kTileTask.height)};
    for (auto& of_frame : params_.transform.output) {
      for (float& share : of_frame) share /= kTileUnit;
    }
  }

  absl::Status Run(std::span<const Job> jobs, const RunContext& context) override {
    for (size_t job = 0; job < jobs.size(); job += kMaxJobs) {
      RETURN_IF_ERROR(Launch(jobs.subspan(job, std::min<size_t>(kMaxJobs, jobs.size() - job))));
    }
    size_t frames = 2 * jobs[0].kept.size() + (conv_.fusion.epilogue.residual ? kFrames : 0);
    for (const Pages& pages : jobs[0].outputs) frames += pages.size();
    const size_t channels =
        size_t{kPoints} * conv_.fusion.conv.in_channels + frames * params_.out_channels;
    const auto count = static_cast<double>(jobs.size());
    return context.Mark(
        "conv", count * flops_,
        count * static_cast<double>(channels * FrameBytes(params_.extent, 1, conv_.dtype)));
  }

 private:
  absl::Status Launch(std::span<const Job> jobs) const {
    TileParams params = params_;
    params.tasks = static_cast<int>(jobs.size()) * params.tasks_across * params.tasks_down;
    const PagedTensor input(jobs);
    ASSIGN_OR_RETURN(params.input, input.Encode(params.extent, conv_.fusion.conv.in_channels, 2,
                                                kTileBox, kRowBytes));
    for (size_t j = 0; j < jobs.size(); ++j) {
      input.Handles(jobs[j].inputs[0], params.pages[j]);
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

absl::StatusOr<Buffer> UploadPoints(Device& device, const ConvFusion& fusion,
                                    std::span<const float> filter) {
  const Packing packing = PackingOf(fusion.conv);
  std::vector<std::byte> packed(kPoints * packing.bytes());
  for (int point = 0; point < kPoints; ++point) {
    packing.Pack(PointFilter(fusion.conv, filter, kFrames, point), DType::kFp16,
                 std::span(packed).subspan(point * packing.bytes()));
  }
  return device.Upload(packed);
}

std::unique_ptr<BoundOperator> BindTile(const DeviceConv& conv, LaunchShape shape, double flops) {
  return std::make_unique<BoundTile>(conv, shape.extent, flops);
}

}  // namespace vaestream::sm90
