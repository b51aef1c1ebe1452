#include "cli/deep_pixels.h"

#include <algorithm>
#include <cmath>

#include "formats/array.h"

namespace vaestream::cli {
namespace {

// The frame's values, from 0 to 1.
std::vector<float> UnitValues(std::string_view frame) {
  std::vector<float> values = Array{.dtype = DType::kFp32, .data = frame}.Floats();
  for (float& value : values) value = std::clamp(value / 2 + 0.5F, 0.0F, 1.0F);
  return values;
}

uint16_t Round(double value) { return static_cast<uint16_t>(std::lrint(value)); }

}  // namespace

std::vector<uint16_t> ToRgb16(std::string_view frame) {
  const std::vector<float> values = UnitValues(frame);
  std::vector<uint16_t> rgb(values.size());
  std::ranges::transform(values, rgb.begin(), [](float value) { return Round(value * 65535.0); });
  return rgb;
}

// ffmpeg could convert, but its scaler takes 65280 for the white of 16-bit RGB, which puts white
// three levels too high in 10 bits.
std::vector<uint16_t> ToYuv10(std::string_view frame, size_t width, bool halve_chroma) {
  constexpr float kRed = 0.2126F, kBlue = 0.0722F;
  const std::vector<float> rgb = UnitValues(frame);
  const size_t pixels = rgb.size() / 3;
  std::vector<float> luma(pixels);
  std::vector<uint16_t> planes;
  planes.reserve(rgb.size());
  for (size_t i = 0; i < pixels; ++i) {
    luma[i] = kRed * rgb[3 * i] + (1 - kRed - kBlue) * rgb[3 * i + 1] + kBlue * rgb[3 * i + 2];
    planes.push_back(Round(64 + 876 * luma[i]));
  }
  for (const auto& [channel, weight] : {std::pair(2, kBlue), std::pair(0, kRed)}) {
    const auto difference = [&](size_t i) { return rgb[3 * i + channel] - luma[i]; };
    for (size_t i = 0; i < pixels; i += halve_chroma ? 2 : 1) {
      float value = difference(i);
      if (halve_chroma) {
        value = (difference(i % width == 0 ? i : i - 1) + 2 * value + difference(i + 1)) / 4;
      }
      planes.push_back(Round(512 + 448 * value / (1 - weight)));
    }
  }
  return planes;
}

}  // namespace vaestream::cli
