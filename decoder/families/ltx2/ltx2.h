#ifndef VAESTREAM_DECODER_FAMILIES_LTX2_LTX2_H_
#define VAESTREAM_DECODER_FAMILIES_LTX2_LTX2_H_

#include <string_view>

#include "decoder/families/family.h"

namespace vaestream::ltx2 {

inline constexpr std::string_view kFamily = "LTX-2";
inline constexpr std::string_view kLtx20 = "ltx2.0";
inline constexpr std::string_view kLtx25 = "ltx2.5";
inline constexpr std::string_view kLtx25Diffusion = "ltx2.5-diffusion";

// Each position of a decoder's last layer becomes this many pixels along each axis.
inline constexpr int kPatch = 4;

// The convolutional decoders of LTX-2.0, 2.3 and 2.5, and the diffusion decoder of 2.5.
const Family& Definition();

}  // namespace vaestream::ltx2

#endif  // VAESTREAM_DECODER_FAMILIES_LTX2_LTX2_H_
