// A decoder on the host, free of any device.
#ifndef VAESTREAM_DECODER_GRAPH_MODEL_H_
#define VAESTREAM_DECODER_GRAPH_MODEL_H_

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "decoder/checkpoint/checkpoint.h"
#include "kernels/ops/graph.h"

namespace vaestream {

// The channels that a value of `width` has in a graph. The extra ones are always zero.
constexpr int PaddedWidth(int width) { return RoundUp(width, kChannelAlignment); }

struct ModelInfo {
  std::string architecture;  // The name of one of its family's variants.
  std::string digest;
  std::string origin = "seeded weights";  // What kind of file it came from, for people.
  LatentStatistics statistics;
  int latent_channels = 0;
  int spatial_stride = 0;
  int temporal_stride = 0;
  int least_latent_side = 1;  // Below this, some window has too few pixels to reflect or shift in.
};

struct Model {
  ModelInfo info;
  Graph graph;
  std::vector<Weights> weights;  // By node.
};

// INVALID_ARGUMENT unless `graph` goes from one input, the latents, to pixels, uses every node, and
// gives the frames that the protocol promises.
absl::Status ValidateDecoder(const Graph& graph);

}  // namespace vaestream

#endif  // VAESTREAM_DECODER_GRAPH_MODEL_H_
