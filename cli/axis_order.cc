#include "cli/axis_order.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "decoder/families/registry.h"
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
  if (order.size() < shape.size()) order.insert(order.begin(), 'b');
  if (IsAxisOrder(order) && order.size() == shape.size()) return order;
  return absl::InvalidArgumentError(absl::StrFormat(
      "--layout %s does not name the %d axes of %s; give a letter of bcthw for each", given,
      shape.size(), ShapeText(shape)));
}

std::vector<std::string> UsualAxisOrders(size_t rank) {
  // diffusers, Wan and ComfyUI; Self-Forcing; JAX and MLX.
  if (rank == 5) return {"bcthw", "btchw", "bthwc"};
  if (rank == 4) return {"cthw", "tchw", "thwc"};
  if (rank == 3) return {"chw"};
  return {};
}

std::vector<std::string> LikelyAxisOrders(std::span<const int64_t> shape) {
  std::vector<std::string> orders = UsualAxisOrders(shape.size());
  std::erase_if(orders, [&](const std::string& order) {
    return VariantWithChannels(shape[order.find('c')]) == nullptr;
  });
  return orders;
}

}  // namespace vaestream::cli
