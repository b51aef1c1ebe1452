#include "kernels/sets/composed/products.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "kernels/forms/winograd.h"

namespace vaestream::composed {
namespace {

using SharedConv = std::shared_ptr<DenseConv>;
using SharedPlan = std::shared_ptr<DenseConv::Plan>;

size_t Aligned(size_t bytes) { return RoundUp(bytes, kAddressAlignment); }

// The libraries pad only with zeros, so any other margin is the gather's job.
DenseConv::Spec SpecOf(const Conv& conv) {
  const int taps = conv.window.space_taps();
  const int zeros = conv.window.space == Padding::kZeros ? conv.window.halo : 0;
  return {
      conv.in_channels, conv.out_channels, conv.window.time_taps(), {taps, taps}, {zeros, zeros}};
}

absl::StatusOr<std::vector<SharedConv>> PlaneConvs(const Host& host, const ConvFusion& fusion,
                                                   std::span<const float> filter) {
  const DenseConv::Spec spec = {
      fusion.conv.in_channels, fusion.conv.out_channels, fusion.extra_frames() + 1, {1, 3}, {0, 1}};
  std::vector<SharedConv> convs;
  const auto add = [&](std::span<const float> of_plane) -> absl::Status {
    ASSIGN_OR_RETURN(convs.emplace_back(), host.primitives.MakeConv(spec, of_plane));
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(ForEachPlaneFilter(fusion.conv, filter, fusion.in_form, add));
  return convs;
}

absl::StatusOr<std::vector<SharedPlan>> MakePlans(std::span<const SharedConv> convs,
                                                  LaunchShape shape) {
  std::vector<SharedPlan> plans;
  for (const SharedConv& conv : convs) {
    ASSIGN_OR_RETURN(plans.emplace_back(), conv->MakePlan(shape));
  }
  return plans;
}

// Convolves each input page by itself, where it lies.
absl::StatusOr<BoundProducts> PageByPage(const Host& host, DenseConv& conv,
                                         const DenseConv::Spec& spec, LaunchShape pages,
                                         double flops) {
  ASSIGN_OR_RETURN(const SharedPlan plan, conv.MakePlan({1, pages.extent}));
  const size_t step = FrameBytes(pages.extent, spec.out_channels, host.dtype);
  const size_t library = Aligned(pages.frames * step);
  const size_t moved =
      pages.frames * (FrameBytes(pages.extent, spec.in_channels, host.dtype) + step);
  const auto run = [=, &host](const Job& job, const RunContext& context) -> absl::Status {
    std::byte* sums = context.workspace;
    for (const void* page : job.inputs[0]) {
      RETURN_IF_ERROR(page == nullptr ? host.device.Fill(sums, 0, step)
                                      : plan->Run(page, sums, context.workspace + library));
      sums += step;
    }
    return context.Mark("conv", flops, moved);
  };
  return BoundProducts{run, library + plan->workspace_bytes(), step};
}

// The library needs its input end to end, so this gathers the pages behind the sums.
absl::StatusOr<BoundProducts> Gathered(const Host& host, const ConvFusion& fusion, DenseConv& conv,
                                       LaunchShape shape, double flops) {
  const DenseConv::Spec spec = SpecOf(fusion.conv);
  const LaunchShape out = {shape.frames, shape.extent.Scaled(fusion.upsample)};
  const LaunchShape in = spec.InputShape(out);
  ASSIGN_OR_RETURN(const SharedPlan plan, conv.MakePlan(out));
  const size_t step = FrameBytes(out.extent, spec.out_channels, host.dtype);
  const size_t sums = Aligned(out.frames * step);
  const size_t gathered = Aligned(in.frames * FrameBytes(in.extent, spec.in_channels, host.dtype));
  const size_t read =
      in.frames * PageBytes(shape.extent, spec.in_channels, host.dtype, fusion.in_form);
  GatherArgs args = {.frames = in.frames,
                     .extent = shape.extent,
                     .pixel_bytes = static_cast<int>(spec.in_channels * ByteSize(host.dtype)),
                     .factor = fusion.upsample,
                     .margin = (in.extent.width - out.extent.width) / 2,
                     .reflects = fusion.conv.window.space == Padding::kReflect,
                     .widens = fusion.in_form == Form::kInt8};
  const auto run = [=, &host](const Job& job, const RunContext& context) mutable -> absl::Status {
    std::ranges::copy(job.inputs[0], args.in);
    args.out = context.workspace + sums;
    RETURN_IF_ERROR(host.primitives.Gather(args));
    RETURN_IF_ERROR(context.Mark(args.factor > 1 ? "upsample" : "cat_pad", 0, read + gathered));
    RETURN_IF_ERROR(plan->Run(args.out, context.workspace, context.workspace + sums + gathered));
    return context.Mark("conv", flops, gathered + sums);
  };
  return BoundProducts{run, sums + gathered + plan->workspace_bytes(), step};
}

}  // namespace

absl::StatusOr<Products> DirectProducts(const Host& host, const ConvFusion& fusion,
                                        std::span<const float> filter) {
  const DenseConv::Spec spec = SpecOf(fusion.conv);
  ASSIGN_OR_RETURN(const SharedConv conv, host.primitives.MakeConv(spec, filter));
  return [=, &host](LaunchShape shape, double flops) {
    const bool in_place = fusion.upsample == 1 && spec.InputShape(shape) == shape;
    return in_place ? PageByPage(host, *conv, spec, shape, flops)
                    : Gathered(host, fusion, *conv, shape, flops);
  };
}

absl::StatusOr<Products> FoldedProducts(const Host& host, const ConvFusion& fusion,
                                        std::span<const float> filter) {
  const int64_t in = fusion.conv.in_channels, out = fusion.conv.out_channels;
  std::vector<float> folded(4 * out * 4 * in);
  for (int64_t row = 0; row < 4 * out; ++row) {
    const int phase = static_cast<int>(row / out);
    for (int tap = 0; tap < 9; ++tap) {
      const int to = FoldedTap(phase / 2, tap / 3) * 2 + FoldedTap(phase % 2, tap % 3);
      const float* from = &filter[(row % out * 9 + tap) * in];
      for (int64_t c = 0; c < in; ++c) folded[(row * 4 + to) * in + c] += from[c];
    }
  }
  const DenseConv::Spec spec = {
      fusion.conv.in_channels, 4 * fusion.conv.out_channels, 1, {2, 2}, {1, 1}};
  ASSIGN_OR_RETURN(const SharedConv conv, host.primitives.MakeConv(spec, folded));
  return [=, &host](LaunchShape shape, double flops) -> absl::StatusOr<BoundProducts> {
    const Extent corners = {shape.extent.height + 1, shape.extent.width + 1};
    ASSIGN_OR_RETURN(const SharedPlan plan, conv->MakePlan({1, corners}));
    const size_t step = FrameBytes(shape.extent, spec.out_channels, host.dtype);
    const size_t sums = Aligned(shape.frames * step);
    const size_t library = sums + Aligned(FrameBytes(corners, spec.out_channels, host.dtype));
    const size_t read = FrameBytes(shape.extent, spec.in_channels, host.dtype);
    const auto run = [=, &host](const Job& job, const RunContext& context) -> absl::Status {
      for (int t = 0; t < shape.frames; ++t) {
        std::byte* of_corners = context.workspace + sums;
        RETURN_IF_ERROR(plan->Run(job.inputs[0][t], of_corners, context.workspace + library));
        RETURN_IF_ERROR(
            host.primitives.Interleave({of_corners, context.workspace + t * step, shape.extent,
                                        static_cast<int>(out * ByteSize(host.dtype))}));
      }
      return context.Mark("conv", flops * 4 / 9, shape.frames * (read + 3 * step));
    };
    return BoundProducts{run, library + plan->workspace_bytes(), step};
  };
}

absl::StatusOr<Products> PixelProducts(const Host& host, const ConvFusion& fusion,
                                       std::span<const float> filter) {
  const int taps = fusion.conv.window.time_taps();
  DenseConv::Spec spec = SpecOf(PointConv(fusion.conv));
  const int64_t size = PointConv(fusion.conv).filter_size();
  std::vector<float> by_tap;
  for (int tap = 0; tap < taps; ++tap) {
    for (int64_t f = 0; f < spec.out_channels; ++f) {
      std::ranges::copy(filter.subspan((f * taps + tap) * size, size), std::back_inserter(by_tap));
    }
  }
  spec.out_channels *= taps;
  ASSIGN_OR_RETURN(const SharedConv conv, host.primitives.MakeConv(spec, by_tap));
  return [=, &host](LaunchShape shape, double flops) {
    auto bound = PageByPage(host, *conv, spec, {shape.frames + taps - 1, shape.extent}, flops);
    if (bound.ok()) bound->pixel_taps = taps;
    return bound;
  };
}

absl::StatusOr<Products> TileProducts(const Host& host, const ConvFusion& fusion,
                                      std::span<const float> filter) {
  const Form form = fusion.in_form;
  const int tile = TileFrames(form);
  const bool banded = BandRows(form) > 0;
  const DenseConv::Spec spec = SpecOf(PointConv(fusion.conv));
  std::vector<SharedConv> of_pages;
  for (int point = banded ? tile + 1 : 0; point < tile + 2; ++point) {
    ASSIGN_OR_RETURN(
        of_pages.emplace_back(),
        host.primitives.MakeConv(spec, PointFilter(fusion.conv, filter, fusion.in_form, point)));
  }
  ASSIGN_OR_RETURN(const auto convs, banded ? PlaneConvs(host, fusion, filter) : of_pages);
  return [=, &host](LaunchShape shape, double flops) -> absl::StatusOr<BoundProducts> {
    if (shape.frames == 1) return PageByPage(host, *of_pages.back(), spec, shape, flops);
    const int planes = banded ? PlanesOf(form) : 1;
    const Extent extent = banded ? PlaneExtent(shape.extent, form) : shape.extent;
    ASSIGN_OR_RETURN(const auto plans, MakePlans(convs, {1, extent}));
    const size_t in = FrameBytes(extent, spec.in_channels, host.dtype);
    const size_t out = FrameBytes(extent, spec.out_channels, host.dtype);
    const auto run = [=](const Job& job, const RunContext& context) -> absl::Status {
      for (int i = 0; i < std::ssize(plans); ++i) {
        const int page = i / planes, plane = i % planes;
        RETURN_IF_ERROR(plans[i]->Run(
            static_cast<const std::byte*>(job.inputs[0][page]) + plane * in,
            static_cast<std::byte*>(fusion.PointPage(job, page)) + plane * out, context.workspace));
      }
      return context.Mark("conv", flops, plans.size() * (in + out));
    };
    return BoundProducts{run, plans[0]->workspace_bytes()};
  };
}

absl::StatusOr<Products> BandProducts(const Host& host, const ConvFusion& fusion,
                                      std::span<const float> filter) {
  ASSIGN_OR_RETURN(const auto convs, PlaneConvs(host, fusion, filter));
  return [=, &host](LaunchShape shape, double flops) -> absl::StatusOr<BoundProducts> {
    const Extent extent = PlaneExtent(shape.extent, Form::kBands);
    ASSIGN_OR_RETURN(const auto plans, MakePlans(convs, {shape.frames, extent}));
    const size_t in = FrameBytes(extent, fusion.conv.in_channels, host.dtype);
    const size_t out = FrameBytes(extent, fusion.conv.out_channels, host.dtype);
    const size_t sums = Aligned(plans.size() * shape.frames * out);
    GatherArgs args = {.frames = shape.frames + fusion.extra_frames(),
                       .extent = extent,
                       .pixel_bytes = static_cast<int>(in / extent.pixels())};
    const size_t library = sums + Aligned(args.frames * in);
    const auto run = [=, &host](const Job& job, const RunContext& context) mutable -> absl::Status {
      args.out = context.workspace + sums;
      for (size_t plane = 0; plane < plans.size(); ++plane) {
        std::ranges::transform(job.inputs[0], args.in, [&](const void* page) {
          return page == nullptr ? nullptr : static_cast<const std::byte*>(page) + plane * in;
        });
        RETURN_IF_ERROR(host.primitives.Gather(args));
        RETURN_IF_ERROR(plans[plane]->Run(args.out, context.workspace + plane * shape.frames * out,
                                          context.workspace + library));
      }
      return context.Mark("conv", flops, 3 * plans.size() * args.frames * in + sums);
    };
    return BoundProducts{run, library + plans[0]->workspace_bytes(), out, shape.frames};
  };
}

}  // namespace vaestream::composed
