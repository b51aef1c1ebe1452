#include "kernels/ops/shuffle.h"

#include <algorithm>

#include "absl/strings/str_format.h"

namespace vaestream {

std::string Shuffle::Describe() const {
  if (is_nearest()) return absl::StrFormat("up%d", space);
  return absl::StrFormat("shuffle%dx%dx%d %d>%d", time, space, space, in_channels, out_channels);
}

absl::StatusOr<ValueShape> Shuffle::Shape(Shapes inputs) const {
  ValueShape shape = inputs[0];
  if (shape.channels != in_channels) {
    return absl::InvalidArgumentError(absl::StrFormat("its input has %d channels", shape.channels));
  }
  if (std::min({time, space, repeats}) < 1 || std::max(time, space) > kMaxFrames) {
    return absl::InvalidArgumentError(
        absl::StrFormat("its factors must be from 1 to %d, and its repeats positive", kMaxFrames));
  }
  if (order == Order::kPhaseThenChannel &&
      (repeats > 1 || in_channels != phases() * out_channels)) {
    return absl::InvalidArgumentError("it needs one whole block of channels for each phase");
  }
  return ValueShape{out_channels, shape.scale * space, shape.rate * time, shape.offset * time,
                    shape.least_latents};
}

Channels Shuffle::Reference(const Operands& operands, PixelIndex at) const {
  Channels repeated;
  for (const double value : operands.read(0, {at.frame / time, at.y / space, at.x / space})) {
    repeated.insert(repeated.end(), repeats, value);
  }
  repeated.resize(int64_t{out_channels} * phases());
  const int phase = (at.frame % time * space + at.y % space) * space + at.x % space;
  Channels pixel(out_channels);
  for (int c = 0; c < out_channels; ++c) {
    pixel[c] = repeated[order == Order::kChannelThenPhase ? c * phases() + phase
                                                          : phase * out_channels + c];
  }
  return pixel;
}

}  // namespace vaestream
