// What a comparison means for a precision.
#ifndef VAESTREAM_DECODER_VERIFY_VERDICT_H_
#define VAESTREAM_DECODER_VERIFY_VERDICT_H_

#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "decoder/verify/comparison.h"

namespace vaestream {

inline constexpr float kLargestFp16 = 65504;

// These take a precision's name, as Decoder::precision gives it.

// Such as "at least 60 dB".
std::string DescribeBar(std::string_view precision);

// OUT_OF_RANGE, with the cause and the mend, if the comparison misses that bar.
absl::Status Judge(const Comparison& comparison, std::string_view precision);

// Names the first layer whose values do not fit fp16, and the mend. Empty if there is none.
std::string DescribeFp16Overflow(const Comparison& comparison);

}  // namespace vaestream

#endif  // VAESTREAM_DECODER_VERIFY_VERDICT_H_
