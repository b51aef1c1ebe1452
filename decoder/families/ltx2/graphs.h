// Each builds its decoder, and returns the name of the variant. See Family.
#ifndef VAESTREAM_DECODER_FAMILIES_LTX2_GRAPHS_H_
#define VAESTREAM_DECODER_FAMILIES_LTX2_GRAPHS_H_

#include <string_view>

#include "decoder/families/ltx2/settings.h"
#include "decoder/graph/builder.h"

namespace vaestream::ltx2 {

std::string_view BuildConvolutional(GraphBuilder& b, const ConvSettings& settings);
std::string_view BuildDiffusion(GraphBuilder& b, const DiffusionSettings& settings);

// Deals the channels of `x` out over time and space. Doubling time drops the clip's first frame.
inline Value Unfold(GraphBuilder& b, const std::string& name, Value x, int time, int space) {
  const int out = CeilDiv(x.width, time * space * space);
  return b.DropFrames(b.Shuffle(name + ".shuffle", x, {out, time, space}), time - 1);
}

}  // namespace vaestream::ltx2

#endif  // VAESTREAM_DECODER_FAMILIES_LTX2_GRAPHS_H_
