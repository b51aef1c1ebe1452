#include "kernels/ops/attention.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "absl/strings/str_cat.h"

namespace vaestream {

std::string Attention::Describe() const { return absl::StrCat("attention ", channels); }

absl::StatusOr<ValueShape> Attention::Shape(Shapes inputs) const {
  if (inputs[0].channels != 3 * channels) {
    return absl::InvalidArgumentError(absl::StrCat("its input has ", inputs[0].channels,
                                                   " channels; q, k and v need ", 3 * channels));
  }
  ValueShape shape = inputs[0];
  shape.channels = channels;
  return shape;
}

double Attention::Flops(Extent extent) const {
  const auto tokens = static_cast<double>(extent.pixels());
  return 4 * tokens * tokens * channels;
}

Channels Attention::Reference(const Operands& operands, PixelIndex at) const {
  const int width = operands.extent.width;
  const auto token = [&](int i) {
    return operands.read(0, {at.frame, i / width, i % width}).data();
  };
  const double* query = operands.read(0, at).data();
  std::vector<double> scores(operands.extent.pixels());
  for (int i = 0; i < scores.size(); ++i) {
    scores[i] = std::transform_reduce(query, query + channels, token(i) + channels, 0.0) * scale;
  }
  const double highest = std::ranges::max(scores);
  double total = 0;
  for (double& score : scores) total += score = std::exp(score - highest);
  Channels sum(channels);
  for (int i = 0; i < scores.size(); ++i) {
    const double* value = token(i) + 2 * channels;
    for (int c = 0; c < channels; ++c) sum[c] += scores[i] / total * value[c];
  }
  return sum;
}

}  // namespace vaestream
