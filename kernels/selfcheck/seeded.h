#ifndef VAESTREAM_KERNELS_SELFCHECK_SEEDED_H_
#define VAESTREAM_KERNELS_SELFCHECK_SEEDED_H_

#include <cstddef>
#include <cstdint>
#include <vector>

namespace vaestream {

// Values spread evenly within `radius` of `center`. They are the same on every platform, which the
// standard distributions do not promise. The generator is SplitMix64.
inline std::vector<float> SeededValues(uint64_t seed, size_t count, float radius,
                                       float center = 0) {
  std::vector<float> values(count);
  uint64_t state = seed << 40;
  for (float& value : values) {
    uint64_t bits = state += 0x9e3779b97f4a7c15;
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
    value = center + radius * (static_cast<float>(bits >> 40) * 0x1p-23F - 1);
  }
  return values;
}

}  // namespace vaestream

#endif  // VAESTREAM_KERNELS_SELFCHECK_SEEDED_H_
