// Form::kInt8 on the host. A pixel is stored as round(R * pixel / scale), within kTopLevel, where R
// is the orthonormal Hadamard matrix of hadamard.h. The rotation spreads a few large channels over
// all of them, so that one scale suits every channel. A filter that is rotated alike undoes it.
#ifndef VAESTREAM_KERNELS_FORMS_QUANTIZE_H_
#define VAESTREAM_KERNELS_FORMS_QUANTIZE_H_

#include <cstdint>
#include <span>
#include <vector>

#include "kernels/forms/form.h"
#include "kernels/forms/hadamard.h"
#include "kernels/ops/conv.h"

namespace vaestream {

// 16, 48, 80 or 112 times a power of two, up to kWidestForm.
constexpr bool CanRotate(int channels) {
  return channels % 16 == 0 && channels <= kWidestForm && HadamardShape::Of(channels).vectors > 0;
}

// Multiplies one pixel by R, or by its inverse. CanRotate must hold for its size.
void Rotate(std::span<float> pixel, bool inverse = false);

// Rotates `pixel`, and writes its levels.
void QuantizePixel(std::span<float> pixel, float scale, int8_t* levels);

// A convolution's sum is scale * (levels . input levels) + bias.
struct QuantizedFilter {
  std::vector<float> levels;  // Whole numbers, laid out as Weights::filter.
  std::vector<float> scale;   // For each filter. The bias over it fits 30 bits.
};

// `input_scale` is what one level of the input is worth.
QuantizedFilter QuantizeFilter(const Conv& conv, const Weights& weights, float input_scale);

}  // namespace vaestream

#endif  // VAESTREAM_KERNELS_FORMS_QUANTIZE_H_
