// Brings stored values to the form that `Array` promises. Each function leaves them in its `copy`.
#ifndef VAESTREAM_FORMATS_CONVERT_H_
#define VAESTREAM_FORMATS_CONVERT_H_

#include <cstdint>
#include <span>

#include "formats/array.h"

namespace vaestream {

enum class Fp8 : uint8_t { kE4m3, kE5m2, kE4m3Fnuz, kE5m2Fnuz };

// To bf16, which holds every value of each kind exactly.
void WidenFp8(Fp8 kind, Array& array);

// From big-endian. Requires `dtype`.
void SwapBytes(Array& array);

// To row-major, from `strides` that count elements. The array must not be empty, and every element
// must lie within `data`.
void Gather(std::span<const int64_t> strides, int64_t element_bytes, Array& array);

}  // namespace vaestream

#endif  // VAESTREAM_FORMATS_CONVERT_H_
