// Form::kInt8 on the host. A pixel is stored as round(R * (gain * pixel)), within kTopLevel. Each
// channel has its own gain, and R is the orthonormal Hadamard matrix of hadamard.h, which spreads a
// large value over all channels. A filter that is divided by the gains and rotated undoes both.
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

// Writes the levels of `pixel`, which it overwrites.
void QuantizePixel(std::span<float> pixel, const float* gain, int8_t* levels);

// A convolution's sum is scale * (levels . input levels) + bias.
struct QuantizedFilter {
  std::vector<float> levels;  // Whole numbers, laid out as Weights::filter.
  std::vector<float> scale;   // For each filter. The bias over it fits 30 bits.
};

QuantizedFilter QuantizeFilter(const Conv& conv, const Weights& weights,
                               std::span<const float> input_gain);

}  // namespace vaestream

#endif  // VAESTREAM_KERNELS_FORMS_QUANTIZE_H_
