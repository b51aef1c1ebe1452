#ifndef VAESTREAM_DECODER_FAMILIES_WAN_WAN_H_
#define VAESTREAM_DECODER_FAMILIES_WAN_WAN_H_

#include <string_view>

#include "decoder/families/family.h"

namespace vaestream::wan {

inline constexpr std::string_view kFamily = "Wan";
inline constexpr std::string_view kWan21 = "wan2.1";
inline constexpr std::string_view kWan22 = "wan2.2";

// The VAE of Wan 2.1, which Qwen-Image shares, and that of Wan 2.2 TI2V-5B.
const Family& Definition();

}  // namespace vaestream::wan

#endif  // VAESTREAM_DECODER_FAMILIES_WAN_WAN_H_
