// Turns frames of the protocol's FLOAT32 into pixels of more than 8 bits.
#ifndef VAESTREAM_CLI_DEEP_PIXELS_H_
#define VAESTREAM_CLI_DEEP_PIXELS_H_

#include <cstdint>
#include <string_view>
#include <vector>

namespace vaestream::cli {

// Interleaved RGB: (x / 2 + 0.5) * 65535, rounded to the nearest integer.
std::vector<uint16_t> ToRgb16(std::string_view frame);

// Planes of Y, Cb and Cr in 10 bits, by BT.709 in the limited range. With `halve_chroma` that is
// 4:2:2, sited on the even columns, and `width` must be even.
std::vector<uint16_t> ToYuv10(std::string_view frame, size_t width, bool halve_chroma);

}  // namespace vaestream::cli

#endif  // VAESTREAM_CLI_DEEP_PIXELS_H_
