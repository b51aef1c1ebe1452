#include "kernels/ops/op.h"

#include "absl/log/log.h"
#include "absl/strings/str_cat.h"

namespace vaestream {
namespace {

template <typename T>
concept HasReference =
    requires(const T& op, const Operands& operands) { op.Reference(operands, {}); };

}  // namespace

std::string Describe(const Op& op) {
  return std::visit([](const auto& one) { return one.Describe(); }, op);
}

absl::StatusOr<ValueShape> ShapeOf(const Op& op, Shapes inputs) {
  const int wanted = std::visit([](const auto& one) { return one.kInputs; }, op);
  if (inputs.size() != wanted) {
    return absl::InvalidArgumentError(
        absl::StrCat("it takes ", wanted, " inputs, not ", inputs.size()));
  }
  absl::StatusOr<ValueShape> shape = std::visit([&](auto& one) { return one.Shape(inputs); }, op);
  if (!shape.ok() || Is<Pixels>(op)) return shape;
  if (shape->channels > 0 && shape->channels % kChannelAlignment == 0) return shape;
  return absl::InvalidArgumentError(absl::StrCat("channels must be positive multiples of ",
                                                 kChannelAlignment, ", not ", shape->channels));
}

bool Computes(const Op& op) {
  return std::visit([]<typename T>(const T&) { return HasReference<T>; }, op);
}

Window WindowOf(const Op& op) {
  return std::visit(
      [](const auto& one) {
        if constexpr (requires { one.window; }) return one.window;
        return Window{};
      },
      op);
}

int TimeFactor(const Op& op) { return Is<Shuffle>(op) ? std::get<Shuffle>(op).time : 1; }

double Flops(const Op& op, Extent extent) {
  return std::visit(
      [&](const auto& one) {
        if constexpr (requires { one.Flops(extent); }) return one.Flops(extent);
        return 0.0;
      },
      op);
}

Channels Reference(const Op& op, const Operands& operands, PixelIndex at) {
  return std::visit(
      [&]<typename T>(const T& one) -> Channels {
        if constexpr (HasReference<T>) return one.Reference(operands, at);
        LOG(FATAL) << one.Describe() << " computes nothing";
      },
      op);
}

int GammaSize(const Op& op, int channels) {
  if (const auto* rope = std::get_if<QkNormRope>(&op)) return rope->head_size;
  return Is<Norm>(op) ? channels : 0;
}

absl::Status CheckWeights(const Op& op, int channels, const Weights& weights) {
  const Conv* conv = std::get_if<Conv>(&op);
  if (weights.filter.size() == (conv != nullptr ? channels * conv->filter_size() : 0) &&
      weights.bias.size() == (conv != nullptr ? channels : 0) &&
      weights.gamma.size() == GammaSize(op, channels)) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(absl::StrCat(Describe(op), ": weights of the wrong size"));
}

}  // namespace vaestream
