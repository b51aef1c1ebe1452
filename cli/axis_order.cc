#include "cli/axis_order.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "formats/array.h"

namespace vaestream::cli {

bool IsAxisOrder(std::string_view text) {
  std::string sorted(text);
  std::ranges::sort(sorted);
  return sorted == "bchtw" || sorted == "bchw" || sorted == "chtw" || sorted == "chw";
}

absl::StatusOr<std::string> FitAxisOrder(std::string order, std::span<const int64_t> shape) {
  const std::string given = order;
  if (order.size() > shape.size()) std::erase(order, 'b');
  if (order.size() <= shape.size()) return std::string(shape.size() - order.size(), 'b') + order;
  return absl::InvalidArgumentError(absl::StrFormat(
      "--layout %s does not name the %d axes of %s; give a letter of bcthw for each", given,
      shape.size(), ShapeText(shape)));
}

std::vector<std::string> UsualAxisOrders(size_t rank) {
  // diffusers, Wan and ComfyUI; Self-Forcing; JAX and MLX.
  if (rank >= 4) {
    const std::string batch(rank - 4, 'b');
    return {batch + "cthw", batch + "tchw", batch + "thwc"};
  }
  if (rank == 3) return {"chw"};
  return {};
}

std::vector<std::string> OrdersWith(int64_t channels, std::span<const int64_t> shape) {
  std::vector<std::string> orders = UsualAxisOrders(shape.size());
  std::erase_if(orders,
                [&](const std::string& order) { return shape[order.find('c')] != channels; });
  return orders;
}

}  // namespace vaestream::cli
