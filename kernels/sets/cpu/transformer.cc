#include "kernels/sets/cpu/transformer.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace vaestream::cpu {
namespace {

void RotatePixel(const RopeArgs& args, int frame, int64_t pixel) {
  const float* in = static_cast<const float*>(args.in[frame]) + pixel * args.channels;
  float* out = static_cast<float*>(args.out[frame]) + pixel * args.channels;
  const int64_t row = pixel / args.extent.width;
  const int64_t column = pixel % args.extent.width;
  float cosines[RopeArgs::kMostPairs], sines[RopeArgs::kMostPairs];
  for (int pair = 0; pair < args.head_size / 2; ++pair) {
    const float angle = args.time[frame][pair] + static_cast<float>(row) * args.per_row[pair] +
                        static_cast<float>(column) * args.per_column[pair];
    cosines[pair] = std::cos(angle);
    sines[pair] = std::sin(angle);
  }
  for (int first = 0; first < args.rotated; first += args.head_size) {
    const float* head = in + first;
    const float squares = std::inner_product(head, head + args.head_size, head, args.epsilon);
    const float inverse = 1 / std::max(std::sqrt(squares), kLeastLength);
    for (int c = 0; c < args.head_size; c += 2) {
      const float even = head[c] * inverse * args.gamma[c];
      const float odd = head[c + 1] * inverse * args.gamma[c + 1];
      out[first + c] = even * cosines[c / 2] - odd * sines[c / 2];
      out[first + c + 1] = even * sines[c / 2] + odd * cosines[c / 2];
    }
  }
  if (in != out) std::copy(in + args.rotated, in + args.channels, out + args.rotated);
}

}  // namespace

void RunSwiGlu(const SwiGluArgs& args) {
#pragma omp parallel for collapse(2)
  for (int t = 0; t < args.frames; ++t) {
    for (int64_t pixel = 0; pixel < args.pixels; ++pixel) {
      const float* gate = static_cast<const float*>(args.in[t]) + 2 * pixel * args.channels;
      float* out = static_cast<float*>(args.out[t]) + pixel * args.channels;
      for (int c = 0; c < args.channels; ++c) {
        out[c] = gate[c] / (1 + std::exp(-gate[c])) * gate[args.channels + c];
      }
    }
  }
}

void RunRope(const RopeArgs& args) {
#pragma omp parallel for collapse(2)
  for (int t = 0; t < args.frames; ++t) {
    for (int64_t pixel = 0; pixel < args.extent.pixels(); ++pixel) RotatePixel(args, t, pixel);
  }
}

void RunNoise(const NoiseArgs& args) {
#pragma omp parallel for collapse(2)
  for (int t = 0; t < args.frames; ++t) {
    for (int64_t pixel = 0; pixel < args.extent.pixels(); ++pixel) {
      float* out = static_cast<float*>(args.out[t]) + pixel * NoiseArgs::kChannels;
      for (int c = 0; c < NoiseArgs::kChannels; ++c) out[c] = NoiseAt(args, t, pixel, c);
    }
  }
}

}  // namespace vaestream::cpu
