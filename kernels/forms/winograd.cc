#include "kernels/forms/winograd.h"

#include <algorithm>
#include <cmath>

#include "absl/status/status_macros.h"

namespace vaestream {
namespace {

// Divides `row` by the sum of its absolute values, and returns that.
double Normalize(std::span<double> row) {
  double total = 0;
  for (const double value : row) total += std::abs(value);
  for (double& value : row) value /= total;
  return total;
}

}  // namespace

Winograd::Winograd(int frames) {
  // The last point is at infinity. These round half as badly as the usual 0, 1, -1, 2, -2.
  const std::vector<double> nodes = frames == 2
                                        ? std::vector<double>{0, 1, -1}
                                        : std::vector<double>{0, 2.0 / 3, -2.0 / 3, 1.5, -1.5};
  const int last = frames + 1;
  for (int j = 0; j <= last; ++j) {
    // A row of `input` is the polynomial whose roots are the other nodes.
    double* polynomial = input[j];
    polynomial[0] = 1;
    double weight = 1;
    for (int k = 0; k < last; ++k) {
      if (k == j) continue;
      for (int i = last; i >= 0; --i) {
        polynomial[i] = (i > 0 ? polynomial[i - 1] : 0) - nodes[k] * polynomial[i];
      }
      if (j < last) weight /= nodes[j] - nodes[k];
    }
    const auto power = [&](int exponent, int highest) {
      return j < last ? std::pow(nodes[j], exponent) : static_cast<double>(exponent == highest);
    };
    for (int tap = 0; tap < 3; ++tap) filter[j][tap] = power(tap, 2);
    weight *= Normalize(input[j]) * Normalize(filter[j]);
    for (int t = 0; t < frames; ++t) output[t][j] = weight * power(t, frames - 1);
  }
}

OpSpec PointSpec(const OpSpec& spec) {
  return {.in_channels = spec.in_channels,
          .out_channels = spec.out_channels,
          .space_taps = spec.space_taps,
          .raw = true};
}

std::vector<float> PointFilter(const OpSpec& spec, std::span<const float> filter, int point) {
  const Winograd winograd(TileFrames(spec.in_form));
  const double* mix = winograd.filter[point];
  const int64_t size = PointSpec(spec).filter_size();
  std::vector<float> mixed(spec.out_channels * size);
#pragma omp parallel for if (mixed.size() > 1 << 16)
  for (int64_t f = 0; f < spec.out_channels; ++f) {
    const float* taps = &filter[f * 3 * size];
    for (int64_t i = 0; i < size; ++i) {
      mixed[f * size + i] = static_cast<float>(mix[0] * taps[i] + mix[1] * taps[size + i] +
                                               mix[2] * taps[2 * size + i]);
    }
  }
  return mixed;
}

MixArgs PlanMix(const OpSpec& spec, OpShape output) {
  const int frames = output.frames;
  MixArgs args = {.frames = frames,
                  .pixels = output.extent.pixels(),
                  .channels = spec.out_channels,
                  .norm = spec.norm};
  const Winograd winograd(frames);
  for (int j = 0; j < frames + 2; ++j) {
    for (int t = 0; t < frames; ++t) {
      args.before[t][j] =
          static_cast<float>(IsTile(spec.in_form, frames) ? winograd.output[t][j] : j == t);
    }
    for (int t = 0; t < frames + 2; ++t) {
      args.after[j][t] =
          static_cast<float>(IsTile(spec.out_form, frames) ? winograd.input[j][t] : t == j + 2);
    }
  }
  return args;
}

MixArgs::Tile TileOf(const OpSpec& spec, const Job& job) {
  MixArgs::Tile tile;
  const auto take = [](bool wanted, const auto& pages, auto& to) {
    if (wanted) std::copy_n(pages.begin(), std::size(to), to);
  };
  take(true, job.scratch, tile.in);
  take(spec.residual, job.residual, tile.residual);
  take(spec.raw, job.raw, tile.raw);
  take(spec.norm != Norm::kNone, job.normed, tile.normed);
  take(spec.kept() > 0, job.kept, tile.kept);
  return tile;
}

double MixBytes(const OpSpec& spec, OpShape output, DType dtype) {
  const int frames = output.frames;
  const int pages = PagesFor(spec.in_form, frames) + frames * (spec.residual + spec.raw) +
                    (spec.norm != Norm::kNone) * PagesFor(spec.out_form, frames) + 2 * spec.kept();
  return static_cast<double>(pages * FrameBytes(output.extent, spec.out_channels, dtype));
}

absl::Status KeepFirstFrame(Device& device, DType dtype, const OpSpec& spec, OpShape output,
                            const Job& job) {
  if (spec.kept() == 0 || output.frames > 1) return absl::OkStatus();
  const size_t bytes = FrameBytes(output.extent, spec.out_channels, dtype);
  RETURN_IF_ERROR(device.Fill(job.kept[0], 0, bytes));
  return device.Copy(Queue::kCompute, job.kept[1], job.normed[0], bytes);
}

}  // namespace vaestream
