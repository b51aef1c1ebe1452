// The operators of a transformer's blocks, each as one kernel of the set's primitives.
#include <algorithm>

#include "kernels/sets/bound_pass.h"
#include "kernels/sets/composed/operators.h"
#include "kernels/sets/rope_plan.h"

namespace vaestream::composed {
namespace {

static_assert(NeighborhoodArgs::kMostTaps == NeighborhoodAttention::kMostTaps);
static_assert(NoiseArgs::kPatch == Noise::kPatch);

size_t Bytes(const Host& host, LaunchShape shape, int channels) {
  return shape.frames * FrameBytes(shape.extent, channels, host.dtype);
}

}  // namespace

std::unique_ptr<BoundOperator> BindSwiGlu(const Host& host, int channels, LaunchShape shape) {
  const auto launch = [=, &host](const Job& job) {
    SwiGluArgs args = {
        .frames = shape.frames, .pixels = shape.extent.pixels(), .channels = channels};
    std::ranges::copy(job.inputs[0], args.in);
    std::ranges::copy(job.outputs[0], args.out);
    return host.primitives.SwiGlu(args);
  };
  return std::make_unique<BoundPass>("swiglu", Bytes(host, shape, 3 * channels), launch);
}

std::unique_ptr<BoundOperator> BindRope(const Host& host, const QkNormRope& rope, int channels,
                                        const float* gamma, LaunchShape shape) {
  const RopePlan plan(rope, channels, gamma, shape);
  const auto launch = [=, &host](const Job& job) { return host.primitives.Rope(plan.For(job)); };
  return std::make_unique<BoundPass>("qk_norm_rope", Bytes(host, shape, 2 * rope.rotated), launch);
}

std::unique_ptr<BoundOperator> BindNeighborhood(const Host& host,
                                                const NeighborhoodAttention& attention,
                                                LaunchShape shape) {
  const int side = attention.window.space_taps();
  NeighborhoodArgs args = {
      .frames = shape.frames,
      .extent = shape.extent,
      .channels = attention.channels,
      .head_size = attention.head_size,
      .time_taps = attention.window.time_taps(),
      .box = {std::min(side, shape.extent.height), std::min(side, shape.extent.width)}};
  const auto launch = [args, &host](const Job& job) mutable {
    std::ranges::copy(job.inputs[0], args.keys);
    std::ranges::copy(job.inputs[1], args.queries);
    std::ranges::copy(job.outputs[0], args.out);
    return host.primitives.Neighborhood(args);
  };
  const size_t bytes =
      Bytes(host, {2 * shape.frames + args.time_taps - 1, shape.extent}, 2 * args.channels);
  return std::make_unique<BoundPass>("attention", bytes, launch,
                                     shape.frames * attention.Flops(shape.extent));
}

std::unique_ptr<BoundOperator> BindNoise(const Host& host, LaunchShape shape) {
  const auto launch = [=, &host](const Job& job) {
    NoiseArgs args = {.frames = shape.frames,
                      .extent = shape.extent,
                      .first_frame = job.first_frame,
                      .seed = job.seed};
    std::ranges::copy(job.outputs[0], args.out);
    return host.primitives.Noise(args);
  };
  return std::make_unique<BoundPass>("noise", Bytes(host, shape, Noise::kChannels), launch);
}

}  // namespace vaestream::composed
