// A convolution in bands is the kernel of band_kernel.cu, and then one pass over its sums.
#include <algorithm>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "kernels/forms/winograd.h"
#include "kernels/sets/sm90/band_params.h"
#include "kernels/sets/sm90/device_conv.h"
#include "kernels/sets/sm90/packing.h"
#include "kernels/sets/sm90/tensor_map.h"

namespace vaestream::sm90 {
namespace {

// Of one plane's filter.
Packing PackingOf(const ConvFusion& fusion) {
  const int filters = fusion.out_channels();
  const int tiled =
      std::min(RoundUp(filters, kWideTile.filters), RoundUp(filters, kEvenTile.filters));
  return {.filters = filters,
          .columns = filters <= kNarrowTile.filters ? kNarrowTile.filters : tiled,
          .time_taps = fusion.extra_frames() + 1,
          .taps = kLineTaps,
          .channels = fusion.conv.in_channels};
}

// The planes that have filters of their own.
int FilterSets(Form form) {
  return PlanesOf(form) * (form == Form::kBands ? 1 : TileFrames(form) + 2);
}

struct Kernel {
  Tile tile;
  int cluster;
  double cost;  // For each sum. Smaller tiles read more for it, and clusters less.
};

std::vector<Kernel> Candidates(const ConvFusion& fusion) {
  constexpr std::pair<Tile, double> kCosts[] = {
      {kWideTile, 1}, {kBroadTile, 1.04}, {kEvenTile, 1.05}, {kShortTile, 1.2}, {kNarrowTile, 1.3}};
  const int columns = PackingOf(fusion).columns;
  std::vector<Kernel> kernels;
  for (const auto& [tile, cost] : kCosts) {
    if (tile == kNarrowTile ? columns != tile.filters : columns % tile.filters != 0) continue;
    kernels.push_back({tile, 1, cost});
    kernels.push_back({tile, 2, cost * 0.99});
  }
  return kernels;
}

class BoundBands final : public BoundOperator {
 public:
  BoundBands(const DeviceConv& conv, LaunchShape shape, double flops, std::optional<int> kernel)
      : conv_(conv),
        fusion_(conv.fusion),
        shape_(shape),
        flops_(flops),
        kernel_(kernel),
        epilogue_(*conv.passes, conv.device, conv.dtype,
                  {.epilogue = fusion_.epilogue,
                   .sums_form = fusion_.in_form,
                   .shape = shape,
                   .channels = fusion_.out_channels(),
                   .bias = AsFloats(conv.weights.bias),
                   .gamma = AsFloats(conv.weights.gamma)}) {}

  absl::Status Run(std::span<const Job> jobs, const RunContext& context) override {
    for (size_t job = 0; job < jobs.size(); job += kMaxJobs) {
      RETURN_IF_ERROR(Launch(jobs.subspan(job, std::min<size_t>(kMaxJobs, jobs.size() - job))));
    }
    const auto bytes = [&](int channels) {
      return PageBytes(shape_.extent, channels, conv_.dtype, fusion_.in_form);
    };
    const size_t moved = jobs[0].inputs[0].size() * bytes(fusion_.conv.in_channels) +
                         sum_pages() * bytes(fusion_.out_channels());
    const auto count = static_cast<double>(jobs.size());
    RETURN_IF_ERROR(context.Mark("conv", count * flops_, count * static_cast<double>(moved)));
    return epilogue_.Run(
        jobs, [this](const Job& job, int page) { return fusion_.PointPage(job, page); }, context);
  }

 private:
  int sum_pages() const { return PagesFor(fusion_.in_form, shape_.frames); }

  // Every field but the map and the tables of pages.
  BandParams LayOut(int jobs, const Kernel& kernel) const {
    const Tile tile = kernel.tile;
    const Packing packing = PackingOf(fusion_);
    const auto pixels = static_cast<int>(PlaneExtent(shape_.extent, fusion_.in_form).pixels());
    const int strips = CeilDiv(pixels, tile.subtiles * kLineSubtile);
    const int frames = fusion_.in_form == Form::kBands ? shape_.frames : 1;
    const int filter_tiles = packing.columns / tile.filters;
    const int tasks = CeilDiv(jobs * frames * strips, kConsumers * kernel.cluster) * filter_tiles;
    return {.weights = conv_.points.get(),
            .padded_filters = packing.columns,
            .out_channels = packing.filters,
            .time_taps = packing.time_taps,
            .channel_blocks = packing.channel_blocks(),
            .cluster = kernel.cluster,
            .planes = PlanesOf(fusion_.in_form),
            .plane_pixels = pixels,
            .strips_in_plane = strips,
            .frames = frames,
            .jobs = jobs,
            .filter_tiles = filter_tiles,
            .tasks_in_plane = tasks,
            .tasks = tasks * FilterSets(fusion_.in_form)};
  }

  // Every kernel sums in the same order, so the choice changes the time and never the bytes.
  Kernel ChooseKernel(int jobs) const {
    const std::vector<Kernel> kernels = Candidates(fusion_);
    if (kernel_) return kernels.at(*kernel_);
    return std::ranges::min(kernels, {}, [&](const Kernel& kernel) {
      const int waves =
          CeilDiv(LayOut(jobs, kernel).tasks, conv_.device.multiprocessors() / kernel.cluster);
      return kernel.cost * waves * kernel.tile.filters * kernel.tile.subtiles;
    });
  }

  absl::Status Launch(std::span<const Job> jobs) const {
    const int count = static_cast<int>(jobs.size());
    const Kernel kernel = ChooseKernel(count);
    const Tile tile = kernel.tile;
    BandParams params = LayOut(count, kernel);
    const PagedTensor input(jobs);
    ASSIGN_OR_RETURN(params.input,
                     input.Encode({params.planes, params.plane_pixels}, fusion_.conv.in_channels, 2,
                                  {1, tile.subtiles * kLineSubtile + kLineTaps - 1}, kRowBytes));
    for (int j = 0; j < count; ++j) {
      input.Handles(jobs[j].inputs[0], params.pages[j]);
      for (int page = 0; page < sum_pages(); ++page) {
        params.sums[j][page] = fusion_.PointPage(jobs[j], page);
      }
    }
    return cuda::ToStatus(
        LaunchBands(params, tile, conv_.device.multiprocessors(), conv_.device.stream()),
        "launching a convolution in bands");
  }

  const DeviceConv& conv_;
  const ConvFusion& fusion_;
  const LaunchShape shape_;
  const double flops_;
  const std::optional<int> kernel_;
  const EpiloguePass epilogue_;
};

}  // namespace

std::vector<std::string> BandKernels(const ConvFusion& fusion) {
  std::vector<std::string> names;
  for (const auto& [tile, cluster, cost] : Candidates(fusion)) {
    names.push_back(
        absl::StrCat("tile ", tile.filters, "x", tile.subtiles, " in clusters of ", cluster));
  }
  return names;
}

absl::StatusOr<Buffer> UploadPlanes(Device& device, const ConvFusion& fusion,
                                    std::span<const float> filter) {
  const Packing packing = PackingOf(fusion);
  ASSIGN_OR_RETURN(Buffer all, device.Allocate(FilterSets(fusion.in_form) * packing.bytes()));
  std::vector<std::byte> packed(packing.bytes());
  std::byte* to = all.get();
  const auto upload = [&](std::span<const float> of_plane) -> absl::Status {
    packing.Pack(of_plane, DType::kFp16, packed);
    RETURN_IF_ERROR(device.Copy(Queue::kCompute, to, packed.data(), packed.size()));
    to += packed.size();
    return device.Synchronize();
  };
  RETURN_IF_ERROR(ForEachPlaneFilter(fusion.conv, filter, fusion.in_form, upload));
  return all;
}

std::unique_ptr<BoundOperator> BindBands(const DeviceConv& conv, LaunchShape shape, double flops,
                                         std::optional<int> kernel) {
  return std::make_unique<BoundBands>(conv, shape, flops, kernel);
}

}  // namespace vaestream::sm90
