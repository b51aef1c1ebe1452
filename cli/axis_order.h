// The order of an array's axes, spelt with a letter for each: batch, channels, time, height, width.
#ifndef VAESTREAM_CLI_AXIS_ORDER_H_
#define VAESTREAM_CLI_AXIS_ORDER_H_

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace vaestream::cli {

// Whether `text` has c, h and w, perhaps b and t, and nothing else or twice.
bool IsAxisOrder(std::string_view text);

// `order` with a letter for each axis of `shape`, which may lack the batch axis, or have any number
// of them in front.
absl::StatusOr<std::string> FitAxisOrder(std::string order, std::span<const int64_t> shape);

// The orders in which arrays of this rank are usually saved, the commonest first.
std::vector<std::string> UsualAxisOrders(size_t rank);

// Those of them that give `shape` this many channels.
std::vector<std::string> OrdersWith(int64_t channels, std::span<const int64_t> shape);

}  // namespace vaestream::cli

#endif  // VAESTREAM_CLI_AXIS_ORDER_H_
