#include "decoder/verify/verdict.h"

#include <algorithm>

#include "absl/log/check.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace vaestream {
namespace {

// fp32 is held to its largest error instead of a PSNR.
constexpr double kLargestFp32Error = 1e-4;

struct Bar {
  std::string_view precision;
  double psnr = 0;
  std::string_view mend;
};

constexpr Bar kBars[] = {
    {"fp32", 0, "try other --operators, since a kernel is at fault"},
    {"fp16", 60, "serve with --precision fp32, or see whether bf16 is good enough"},
    {"bf16", 48, "serve with --precision fp16 if it has the headroom, or else fp32"},
    {"int8", 40, "serve with --precision fp16"}};

const Bar& BarOf(std::string_view precision) {
  const Bar* bar = std::ranges::find(kBars, precision, &Bar::precision);
  CHECK(bar != std::end(kBars)) << "no bar is set for " << precision;
  return *bar;
}

}  // namespace

std::string DescribeBar(std::string_view precision) {
  const double psnr = BarOf(precision).psnr;
  return psnr > 0 ? absl::StrCat("at least ", psnr, " dB")
                  : absl::StrCat("a largest error of ", kLargestFp32Error);
}

absl::Status Judge(const Comparison& comparison, std::string_view precision) {
  const Bar& bar = BarOf(precision);
  const bool reaches = bar.psnr > 0 ? comparison.worst_psnr >= bar.psnr
                                    : comparison.largest_error <= kLargestFp32Error;
  if (reaches && !comparison.overflowed) return absl::OkStatus();
  // int8 keeps all but its large convolutions in fp16.
  const std::string overflow =
      precision == "fp16" || precision == "int8" ? DescribeFp16Overflow(comparison) : "";
  if (comparison.overflowed) {
    return absl::OutOfRangeError(absl::StrCat(
        precision,
        " overflows: ", overflow.empty() ? "serve with --precision bf16 or fp32" : overflow));
  }
  return absl::OutOfRangeError(
      absl::StrFormat("%s gives %.1f dB and a largest error of %.1e, where it must reach %s; %s",
                      precision, comparison.worst_psnr, comparison.largest_error,
                      DescribeBar(precision), overflow.empty() ? bar.mend : overflow));
}

std::string DescribeFp16Overflow(const Comparison& comparison) {
  for (const LayerValues& layer : comparison.plain_layers) {
    if (layer.largest <= kLargestFp16) continue;
    return absl::StrFormat("%s reaches %.3g, and fp16 holds %.0f; serve with --precision bf16",
                           layer.name, layer.largest, kLargestFp16);
  }
  return "";
}

}  // namespace vaestream
