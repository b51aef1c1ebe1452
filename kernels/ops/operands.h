// What the operators of this folder take and give. op.h says what an operator must have.
#ifndef VAESTREAM_KERNELS_OPS_OPERANDS_H_
#define VAESTREAM_KERNELS_OPS_OPERANDS_H_

#include <algorithm>
#include <compare>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "kernels/device/frames.h"

namespace vaestream {

// The shape of a value, which is a clip of frames, relative to the latents that it comes from.
struct ValueShape {
  int channels = 0;
  int scale = 1;  // Pixels for each latent cell, along each axis.
  int rate = 1;   // Frames for each latent.
  int offset = 0;
  int least_latents = 1;  // A shorter clip has the frames of one that is this long.

  // How many frames a whole clip has.
  int64_t frames(int64_t latents) const {
    return latents == 0 ? 0 : std::max<int64_t>(latents, least_latents) * rate + offset;
  }
  auto operator<=>(const ValueShape&) const = default;
};

using Shapes = std::span<const ValueShape>;

// An operator's parameters on the host. Each operator says which of them it has.
struct Weights {
  std::vector<float> filter;
  std::vector<float> bias;
  std::vector<float> gamma;
  // If the operator's result is stored in 8 bits: for each channel, the levels in a value of 1.
  std::vector<float> int8_gain;
};

struct PixelIndex {
  int frame = 0;
  int y = 0;
  int x = 0;
  auto operator<=>(const PixelIndex&) const = default;
};

using Channels = std::vector<double>;

// What an operator's reference computes from. A reference is plain loops in double precision that
// share nothing with the kernels, and gives one pixel, so that a huge frame can be sampled.
struct Operands {
  // One pixel of an input, which stays valid. Frames count from the oldest that the operator's
  // window reads, with the padding in time already among them.
  std::function<const Channels&(int input, PixelIndex)> read;
  Extent extent;  // Of the inputs.
  const Weights& weights;
  int64_t first_frame = 0;  // Where frame 0 lies within its clip.
  uint64_t seed = 0;
};

}  // namespace vaestream

#endif  // VAESTREAM_KERNELS_OPS_OPERANDS_H_
