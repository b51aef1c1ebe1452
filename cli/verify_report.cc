#include "cli/verify_report.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "absl/status/status_macros.h"
#include "absl/strings/str_format.h"
#include "cli/frame_writer.h"
#include "decoder/verify/verdict.h"

namespace vaestream::cli {
namespace {

// At this gain, an error of half an 8-bit level is plain to see.
constexpr float kDifferenceGain = 32;

void AppendHeadroom(const Comparison& comparison, std::string& text) {
  std::map<int, const LayerValues*> stages;
  for (const LayerValues& layer : comparison.plain_layers) {
    const LayerValues*& largest = stages[layer.scale];
    if (largest == nullptr || layer.largest > largest->largest) largest = &layer;
  }
  text += "\n  stage  largest value  fp16 headroom  layer\n";
  for (const auto& [scale, layer] : stages) {
    absl::StrAppendFormat(&text, "  %4dx  %13.5g  %12.4gx  %s\n", scale, layer->largest,
                          kLargestFp16 / layer->largest, layer->name);
  }
}

void AppendClipping(const Comparison& comparison, std::string& text) {
  const auto percent = [](const LayerValues& layer) {
    return 100.0 * static_cast<double>(layer.clipped) /
           static_cast<double>(std::max<int64_t>(layer.quantized, 1));
  };
  LayerValues all;
  for (const LayerValues& layer : comparison.tested_layers) {
    all.quantized += layer.quantized;
    all.clipped += layer.clipped;
  }
  if (all.quantized == 0) return;
  absl::StrAppendFormat(&text, "  int8 clips     %.3g%% of its values", percent(all));
  const LayerValues& worst = *std::ranges::max_element(comparison.tested_layers, {}, percent);
  if (worst.clipped > 0) {
    absl::StrAppendFormat(&text, ", and %.3g%% of those from %s", percent(worst), worst.name);
  }
  text += "\n";
}

char Level(float value) {
  return static_cast<char>(std::lrint((std::clamp(value, -1.0F, 1.0F) / 2 + 0.5F) * 255));
}

}  // namespace

std::string ReportOf(const Comparison& comparison, std::string_view precision,
                     std::string_view latents) {
  std::string text = absl::StrFormat("  frames         %d of %dx%d, from %s\n", comparison.frames,
                                     comparison.frame.width, comparison.frame.height, latents);
  if (comparison.overflowed) {
    text += "  worst frame    overflowed\n";
  } else {
    absl::StrAppendFormat(&text, "  worst frame    %.1f dB against plain fp32, at frame %d\n",
                          comparison.worst_psnr, comparison.worst_frame);
    absl::StrAppendFormat(&text, "  largest error  %.1e\n", comparison.largest_error);
  }
  absl::StrAppendFormat(&text, "  bar            %s\n", DescribeBar(precision));
  AppendClipping(comparison, text);
  AppendHeadroom(comparison, text);
  return text + "\n";
}

absl::Status WriteSideBySide(const Comparison& comparison, const std::filesystem::path& path) {
  const size_t row = size_t{3} * comparison.frame.width;
  std::string pixels(3 * comparison.expected.size(), '\0');
  for (size_t i = 0; i < comparison.expected.size(); ++i) {
    char* first = &pixels[i / row * 3 * row + i % row];
    first[0] = Level(comparison.expected[i]);
    first[row] = Level(comparison.actual[i]);
    first[2 * row] = Level(kDifferenceGain * (comparison.actual[i] - comparison.expected[i]));
  }
  const auto writer = NewStillWriter(path, /*bits=*/8, /*skipped=*/0);
  RETURN_IF_ERROR(writer->Start({static_cast<uint32_t>(comparison.frame.height),
                                 static_cast<uint32_t>(3 * comparison.frame.width)}));
  RETURN_IF_ERROR(writer->Write(pixels));
  return writer->Finish();
}

}  // namespace vaestream::cli
