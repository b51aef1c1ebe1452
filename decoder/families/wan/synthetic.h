#ifndef VAESTREAM_DECODER_FAMILIES_WAN_SYNTHETIC_H_
#define VAESTREAM_DECODER_FAMILIES_WAN_SYNTHETIC_H_

#include "decoder/checkpoint/seeded_tensors.h"

namespace vaestream::wan {

inline constexpr int kWan21Width = 96;
inline constexpr int kWan22Width = 256;

// Wan 2.1's architecture with seeded weights, for benchmarks and tests. Its frames are noise.
// `width` is that of the last stage.
Checkpoint SyntheticWan21(int width = kWan21Width, Fill fill = Fill::kSeeded);

// The same for Wan 2.2 TI2V-5B.
Checkpoint SyntheticWan22(int width = kWan22Width, Fill fill = Fill::kSeeded);

}  // namespace vaestream::wan

#endif  // VAESTREAM_DECODER_FAMILIES_WAN_SYNTHETIC_H_
