#ifndef VAESTREAM_CLI_FRAME_SIZE_H_
#define VAESTREAM_CLI_FRAME_SIZE_H_

#include <optional>
#include <string_view>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "kernels/device/frames.h"

namespace vaestream::cli {

// Reads WIDTHxHEIGHT. The caller checks the range.
inline std::optional<Extent> ParseSize(std::string_view text) {
  const std::pair<std::string_view, std::string_view> sides =
      absl::StrSplit(text, absl::MaxSplits('x', 1));
  Extent size;
  if (absl::SimpleAtoi(sides.first, &size.width) && absl::SimpleAtoi(sides.second, &size.height)) {
    return size;
  }
  return std::nullopt;
}

}  // namespace vaestream::cli

#endif  // VAESTREAM_CLI_FRAME_SIZE_H_
