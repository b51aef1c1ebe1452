#include "kernels/ops/neighborhood_attention.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "absl/strings/str_format.h"

namespace vaestream {

absl::Status CheckHeads(int channels, int head_size) {
  const bool known = head_size == 16 || head_size == 32 || head_size == 64;
  if (known && channels > 0 && channels % head_size == 0) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrFormat(
      "it has %d channels in heads of %d; heads must be whole, and 16, 32 or 64 wide", channels,
      head_size));
}

std::string NeighborhoodAttention::Describe() const {
  return absl::StrFormat("attention%dx%dx%d %dx%d", window.time_taps(), window.space_taps(),
                         window.space_taps(), channels / std::max(head_size, 1), head_size);
}

absl::StatusOr<ValueShape> NeighborhoodAttention::Shape(Shapes inputs) const {
  if (absl::Status heads = CheckHeads(channels, head_size); !heads.ok()) return heads;
  ValueShape keys = inputs[1];
  keys.channels = 2 * channels;
  if (inputs[1].channels != channels || inputs[0] != keys) {
    return absl::InvalidArgumentError("its inputs must be k and v, and then q, of one clip");
  }
  if (window.time != Padding::kShift || window.space != Padding::kShift ||
      std::min({window.past, window.future, window.halo}) < 0 ||
      std::max(window.time_taps(), window.space_taps()) > kMostTaps) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "its window must shift, and have from 1 to %d taps along each axis", kMostTaps));
  }
  return inputs[1];
}

double NeighborhoodAttention::Flops(Extent extent) const {
  const int keys = window.time_taps() * window.space_taps() * window.space_taps();
  return 4.0 * static_cast<double>(extent.pixels()) * keys * channels;
}

Channels NeighborhoodAttention::Reference(const Operands& operands, PixelIndex at) const {
  const auto [height, width] = operands.extent;
  const auto source = [&](int query, int tap, int size) {
    return static_cast<int>(window.SourcePixel(query, tap, size).value());
  };
  std::vector<const double*> keys;
  for (int t = 0; t < window.time_taps(); ++t) {
    for (int y = 0; y < std::min(window.space_taps(), height); ++y) {
      for (int x = 0; x < std::min(window.space_taps(), width); ++x) {
        keys.push_back(
            operands.read(0, {at.frame + t, source(at.y, y, height), source(at.x, x, width)})
                .data());
      }
    }
  }
  const Channels& query = operands.read(1, at);
  Channels sum(channels);
  for (int first = 0; first < channels; first += head_size) {
    std::vector<double> scores;
    scores.reserve(keys.size());
    for (const double* key : keys) {
      scores.push_back(
          std::inner_product(key + first, key + first + head_size, &query[first], 0.0));
    }
    const double highest = std::ranges::max(scores);
    double total = 0;
    for (double& score : scores) total += score = std::exp(score - highest);
    for (size_t i = 0; i < keys.size(); ++i) {
      for (int c = first; c < first + head_size; ++c)
        sum[c] += scores[i] / total * keys[i][channels + c];
    }
  }
  return sum;
}

}  // namespace vaestream
