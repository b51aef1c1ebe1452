// What each operator means, as plain loops in double precision that share nothing with the sets.
#ifndef VAESTREAM_KERNELS_OPS_REFERENCE_H_
#define VAESTREAM_KERNELS_OPS_REFERENCE_H_

#include <functional>
#include <span>
#include <vector>

#include "kernels/sets/operator.h"

namespace vaestream {

struct Position {
  int frame = 0;
  int y = 0;
  int x = 0;
};

// Gives the channels of one pixel, or nothing where the frame is absent.
using PixelReader = std::function<std::span<const float>(Position)>;

// The channels of the operator's sum at one output position. `input` counts frames from the oldest
// of the history, and is plain whatever the spec's form. One pixel at a time, so that a huge frame
// can be checked by sampling.
std::vector<double> ReferenceSum(const OpSpec& spec, const OpWeights& weights, OpShape shape,
                                 const PixelReader& input, const PixelReader& residual,
                                 Position at);

std::vector<double> ReferenceNorm(std::vector<double> sum, std::span<const float> gamma, Norm norm);

}  // namespace vaestream

#endif  // VAESTREAM_KERNELS_OPS_REFERENCE_H_
