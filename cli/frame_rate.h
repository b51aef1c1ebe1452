#ifndef VAESTREAM_CLI_FRAME_RATE_H_
#define VAESTREAM_CLI_FRAME_RATE_H_

#include <cmath>
#include <numeric>
#include <optional>
#include <string_view>

#include "absl/strings/numbers.h"

namespace vaestream::cli {

// A ratio, as video containers keep it.
struct FrameRate {
  int frames = 16;
  int seconds = 1;

  bool operator==(const FrameRate&) const = default;
};

// Reads "24", "12.5" or "30000/1001", from 0.001 to 1000. Decimals are kept to three places.
inline std::optional<FrameRate> ParseFrameRate(std::string_view text) {
  const auto in_range = [](double rate) { return rate >= 0.001 && rate <= 1000; };
  FrameRate rate;
  if (const size_t slash = text.find('/'); slash != std::string_view::npos) {
    if (!absl::SimpleAtoi(text.substr(0, slash), &rate.frames) ||
        !absl::SimpleAtoi(text.substr(slash + 1), &rate.seconds) || rate.seconds < 1 ||
        !in_range(static_cast<double>(rate.frames) / rate.seconds)) {
      return std::nullopt;
    }
  } else {
    double value = 0;
    if (!absl::SimpleAtod(text, &value) || !in_range(value)) return std::nullopt;
    rate = {static_cast<int>(std::lround(value * 1000)), 1000};
  }
  const int common = std::gcd(rate.frames, rate.seconds);
  return FrameRate{rate.frames / common, rate.seconds / common};
}

}  // namespace vaestream::cli

#endif  // VAESTREAM_CLI_FRAME_RATE_H_
