// A decoder as a list of fused operators, on the host and free of any device.
#ifndef VAESTREAM_DECODER_GRAPH_MODEL_H_
#define VAESTREAM_DECODER_GRAPH_MODEL_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "decoder/checkpoint/checkpoint.h"
#include "kernels/sets/operator.h"
#include "kernels/sets/resolver.h"

namespace vaestream {

// Names the frames that pass from one layer to a later one. Each has one reader that uses it
// up, and before that perhaps one that only looks.
using ValueId = int;
inline constexpr ValueId kNoValue = -1;
inline constexpr ValueId kLatentValue = 0;

struct Layer {
  std::string name;
  OpSpec spec;
  OpWeights weights;

  ValueId input = kNoValue;
  ValueId residual = kNoValue;
  ValueId raw = kNoValue;
  ValueId normed = kNoValue;

  // The input's size: `scale` times the latent's, and `frames` for each latent but a clip's first,
  // which is one frame throughout.
  int scale = 1;
  int frames = 1;

  // This layer's output for a latent reaches the frames of that latent and of this many after it.
  int reach = 0;

  // A clip's first latent passes by the convolutions that double time, and stays out of their
  // history.
  bool skips_first_latent() const { return spec.kind == OpKind::kConv && spec.time_split > 1; }
  bool only_looks() const { return spec.kind == OpKind::kSpread; }

  OpShape InputShape(Extent latent, bool first_latent) const {
    return {first_latent ? 1 : frames, latent.Scaled(scale)};
  }
};

struct ModelInfo {
  std::string architecture;
  std::string digest;
  std::string origin = "seeded weights";  // What kind of file it came from, for people.
  LatentStatistics statistics;
  int latent_channels = 0;
  int spatial_stride = 0;
  int temporal_stride = 0;
  int history_latents = 0;  // How many earlier latents reach a latent's frames.

  int64_t FirstFrameOf(int64_t latent) const {
    return latent == 0 ? 0 : (latent - 1) * temporal_stride + 1;
  }
};

struct Model {
  ModelInfo info;
  std::vector<Layer> layers;
  int values = 0;  // One more than the highest ValueId.

  std::vector<OpSpec> Specs() const;

  // Gives each norm's output the form that `rule` picks for its reader, which may lengthen the
  // reach. A new model's forms are all plain. Form::kInt8 also needs steps; see specialize.h.
  void ChooseForms(const FormRule& rule);
};

// Reads widths and depths from the tensors. A tensor that is missing, surplus or of the wrong
// shape is an INVALID_ARGUMENT that names it.
absl::StatusOr<Model> BuildModel(Checkpoint checkpoint);

// `source` is what ReadCheckpoint takes, "synthetic:wan2.1" or "synthetic:wan2.2".
absl::StatusOr<Model> LoadModel(const std::string& source);

}  // namespace vaestream

#endif  // VAESTREAM_DECODER_GRAPH_MODEL_H_
