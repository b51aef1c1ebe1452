#include "kernels/sets/sm90/packing.h"

namespace vaestream::sm90 {

void Packing::Pack(std::span<const float> filter, DType dtype, std::span<std::byte> packed) const {
  constexpr int kVectors = kRowBytes / 16;
#pragma omp parallel for if (filter.size() > 1 << 16)
  for (int column = 0; column < columns; ++column) {
    if (FilterOfColumn(column) >= filters) continue;
    int64_t from = int64_t{FilterOfColumn(column)} * time_taps * taps * channels;
    for (int i = 0; i < time_taps * taps; ++i) {
      for (int vector = 0; vector < channels / 8; ++vector, from += 8) {
        const int64_t step =
            (int64_t{i / taps} * channel_blocks() + vector / kVectors) * taps + i % taps;
        const int64_t to =
            (step * columns + column) * kVectors + SwizzledVector(column, vector % kVectors);
        FromFloats(filter.subspan(from, 8), dtype, &packed[to * 16]);
      }
    }
  }
}

}  // namespace vaestream::sm90
