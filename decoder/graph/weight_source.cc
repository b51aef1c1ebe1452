#include "decoder/graph/weight_source.h"

#include <cmath>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "formats/array.h"

namespace vaestream {
namespace {

absl::Status Missing(const std::string& name) {
  return absl::InvalidArgumentError(absl::StrCat("tensor ", name, " is missing"));
}

}  // namespace

bool WeightSource::Has(const std::string& name) const {
  const auto next = tensors_.lower_bound(name + ".");
  return next != tensors_.end() && next->first.starts_with(name + ".");
}

absl::StatusOr<int> WeightSource::Width(const std::string& name, int axis) const {
  constexpr int kWidest = 1 << 16;
  const auto found = tensors_.find(name + ".weight");
  if (found == tensors_.end()) return Missing(name + ".weight");
  const std::vector<int64_t>& shape = found->second.shape;
  if (shape.size() < 4 || shape[axis] < 1 || shape[axis] > kWidest) {
    return absl::InvalidArgumentError(absl::StrCat(
        "tensor ", found->first, " is ", ShapeText(shape), ", which is not a convolution's shape"));
  }
  return static_cast<int>(shape[axis]);
}

absl::StatusOr<OpWeights> WeightSource::TakeConv(const std::string& name, const ConvShape& shape) {
  const int filters = shape.blocks * shape.out;
  std::vector<int64_t> dims = {filters, shape.in, shape.space_taps, shape.space_taps};
  if (!shape.is_2d) dims.insert(dims.begin() + 2, shape.time_taps);
  ASSIGN_OR_RETURN(const std::vector<float> filter, Take(name + ".weight", dims));
  ASSIGN_OR_RETURN(const std::vector<float> bias, Take(name + ".bias", {filters}));

  const int64_t taps = int64_t{shape.time_taps} * shape.space_taps * shape.space_taps;
  const int64_t padded_in = PaddedWidth(shape.in);
  const int64_t padded_out = PaddedWidth(shape.out);
  OpWeights weights = {.filter = std::vector<float>(shape.blocks * padded_out * taps * padded_in),
                       .bias = std::vector<float>(shape.blocks * padded_out)};
#pragma omp parallel for if (filter.size() > 1 << 16)
  for (int64_t f = 0; f < filters; ++f) {
    const int64_t padded_f = f / shape.out * padded_out + f % shape.out;
    weights.bias[padded_f] = bias[f];
    for (int64_t tap = 0; tap < taps; ++tap) {
      for (int64_t c = 0; c < shape.in; ++c) {
        weights.filter[(padded_f * taps + tap) * padded_in + c] =
            filter[(f * shape.in + c) * taps + tap];
      }
    }
  }
  return weights;
}

absl::StatusOr<std::vector<float>> WeightSource::TakeGamma(const std::string& name, int width,
                                                           bool is_2d) {
  std::vector<int64_t> dims(is_2d ? 3 : 4, 1);
  dims[0] = width;
  ASSIGN_OR_RETURN(std::vector<float> gamma, Take(name + ".gamma", dims));
  for (float& value : gamma) value *= std::sqrt(static_cast<float>(width));
  gamma.resize(PaddedWidth(width));
  return gamma;
}

absl::Status WeightSource::CheckAllTaken() const {
  if (tensors_.empty()) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("tensor ", Quoted(tensors_.begin()->first), " has no place in a Wan decoder"));
}

absl::StatusOr<std::vector<float>> WeightSource::Take(const std::string& name,
                                                      const std::vector<int64_t>& shape) {
  auto node = tensors_.extract(name);
  if (node.empty()) return Missing(name);
  if (node.mapped().shape != shape) {
    return absl::InvalidArgumentError(absl::StrCat("tensor ", name, " is ",
                                                   ShapeText(node.mapped().shape),
                                                   ", where the model needs ", ShapeText(shape)));
  }
  return std::move(node.mapped().values);
}

}  // namespace vaestream
