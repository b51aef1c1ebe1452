#include "kernels/sets/rope_plan.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace vaestream {
namespace {

// Radians for each unit of an axis that has `pairs`.
double TurnRate(int pair, int pairs) { return std::pow(1e4, -static_cast<double>(pair) / pairs); }

}  // namespace

RopePlan::RopePlan(const QkNormRope& rope, int channels, const float* gamma, LaunchShape shape)
    : time_pairs_(rope.time_channels / 2),
      args_{.frames = shape.frames,
            .extent = shape.extent,
            .channels = channels,
            .rotated = rope.rotated,
            .head_size = rope.head_size,
            .epsilon = rope.epsilon,
            .gamma = gamma} {
  const int side_pairs = rope.side_channels() / 2;
  for (int i = 0; i < side_pairs; ++i) {
    args_.per_row[time_pairs_ + i] = args_.per_column[time_pairs_ + side_pairs + i] =
        static_cast<float>(TurnRate(i, side_pairs));
  }
}

RopeArgs RopePlan::For(const Job& job) const {
  RopeArgs args = args_;
  for (int i = 0; i < time_pairs_; ++i) {
    const double rate = TurnRate(i, time_pairs_);
    for (int t = 0; t < args.frames; ++t) {
      const double angle = static_cast<double>(job.first_frame + t) * rate;
      args.time[t][i] = static_cast<float>(std::remainder(angle, 2 * std::numbers::pi));
    }
  }
  std::ranges::copy(job.inputs[0], args.in);
  std::ranges::copy(job.outputs[0], args.out);
  return args;
}

}  // namespace vaestream
