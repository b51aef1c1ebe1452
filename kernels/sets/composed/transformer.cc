// The operators of a transformer's blocks, each as one kernel of the set's primitives.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "kernels/sets/composed/bound_pass.h"
#include "kernels/sets/composed/operators.h"

namespace vaestream::composed {
namespace {

static_assert(NeighborhoodArgs::kMostTaps == NeighborhoodAttention::kMostTaps);
static_assert(NoiseArgs::kPatch == Noise::kPatch);

size_t Bytes(const Host& host, LaunchShape shape, int channels) {
  return shape.frames * FrameBytes(shape.extent, channels, host.dtype);
}

// Radians for each unit of an axis that has `pairs`.
double TurnRate(int pair, int pairs) { return std::pow(1e4, -static_cast<double>(pair) / pairs); }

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
  RopeArgs args = {.frames = shape.frames,
                   .extent = shape.extent,
                   .channels = channels,
                   .rotated = rope.rotated,
                   .head_size = rope.head_size,
                   .epsilon = rope.epsilon,
                   .gamma = gamma};
  const int time_pairs = rope.time_channels / 2;
  const int side_pairs = rope.side_channels() / 2;
  for (int i = 0; i < side_pairs; ++i) {
    args.per_row[time_pairs + i] = args.per_column[time_pairs + side_pairs + i] =
        static_cast<float>(TurnRate(i, side_pairs));
  }
  const auto launch = [=, &host](const Job& job) mutable {
    for (int i = 0; i < time_pairs; ++i) {
      const double rate = TurnRate(i, time_pairs);
      for (int t = 0; t < shape.frames; ++t) {
        const double angle = static_cast<double>(job.first_frame + t) * rate;
        args.time[t][i] = static_cast<float>(std::remainder(angle, 2 * std::numbers::pi));
      }
    }
    std::ranges::copy(job.inputs[0], args.in);
    std::ranges::copy(job.outputs[0], args.out);
    return host.primitives.Rope(args);
  };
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
