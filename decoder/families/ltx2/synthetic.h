// The published architectures with seeded weights, for benchmarks and tests. Their frames are
// noise. `width` is that of the last stage.
#ifndef VAESTREAM_DECODER_FAMILIES_LTX2_SYNTHETIC_H_
#define VAESTREAM_DECODER_FAMILIES_LTX2_SYNTHETIC_H_

#include "decoder/checkpoint/seeded_tensors.h"

namespace vaestream::ltx2 {

inline constexpr int kConvWidth = 128;
inline constexpr int kDiffusionWidth = 256;

Checkpoint SyntheticLtx20(int width = kConvWidth, Fill fill = Fill::kSeeded);
Checkpoint SyntheticLtx25(int width = kConvWidth, Fill fill = Fill::kSeeded);
// `width` is a multiple of 64, or else 16 or 32.
Checkpoint SyntheticLtx25Diffusion(int width = kDiffusionWidth, Fill fill = Fill::kSeeded);

}  // namespace vaestream::ltx2

#endif  // VAESTREAM_DECODER_FAMILIES_LTX2_SYNTHETIC_H_
