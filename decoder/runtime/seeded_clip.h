#ifndef VAESTREAM_DECODER_RUNTIME_SEEDED_CLIP_H_
#define VAESTREAM_DECODER_RUNTIME_SEEDED_CLIP_H_

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

#include "kernels/device/frames.h"
#include "kernels/selfcheck/seeded.h"

namespace vaestream {

// Normalized latents, [T,C,H,W] and of unit variance, that go from noise on the left to flat and
// still on the right. They use `seed` and the one after it.
inline std::vector<float> SeededClip(uint64_t seed, int latents, int channels, Extent extent) {
  const int64_t cells = extent.pixels();
  std::vector<float> values = SeededValues(seed, cells * channels * latents, std::sqrt(3.0F));
  const std::vector<float> flat = SeededValues(seed + 1, size_t{2} * channels, std::sqrt(3.0F));
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    const float share = static_cast<float>(i % extent.width) / std::max(extent.width - 1, 1);
    const int64_t half = i % cells * 2 / cells;
    values[i] =
        std::sqrt(1 - share) * values[i] + std::sqrt(share) * flat[i / cells % channels * 2 + half];
  }
  return values;
}

}  // namespace vaestream

#endif  // VAESTREAM_DECODER_RUNTIME_SEEDED_CLIP_H_
