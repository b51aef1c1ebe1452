// The fusions round a convolution that today's sets have in common. A set may match others.
#ifndef VAESTREAM_KERNELS_SETS_CONV_FUSION_H_
#define VAESTREAM_KERNELS_SETS_CONV_FUSION_H_

#include <optional>
#include <span>
#include <vector>

#include "kernels/sets/operator.h"
#include "kernels/sets/primitive_args.h"

namespace vaestream {

// What follows a sum:  raw = sum [+ residual];  normed = [silu](norm(raw)), in `form`.
struct Epilogue {
  bool residual = false;
  bool raw = false;  // Whether that is stored.
  NormMode norm = NormMode::kNone;
  float epsilon = 0;
  Form form = Form::kPlain;

  bool normed() const { return norm != NormMode::kNone; }

  // Reads a `fused` that is an epilogue alone, whose sum is its first input.
  static std::optional<Epilogue> Parse(const Fused& fused);
};

// conv([upsample](input)), followed by one of: an epilogue, a split in time, or pixels.
struct ConvFusion {
  Form in_form = Form::kPlain;
  int upsample = 1;  // Nearest-neighbour.
  Conv conv;
  int time_split = 1;  // Each sum is this many frames, from successive blocks of its channels.
  Epilogue epilogue;
  std::optional<Pixels> pixels;

  static std::optional<ConvFusion> Parse(const Fused& fused);

  int out_channels() const { return conv.out_channels / time_split; }
  // The frames of an input beyond a launch's own. Winograd's points have them mixed in already.
  int extra_frames() const { return TileFrames(in_form) > 0 ? 0 : conv.window.time_taps() - 1; }
  LaunchShape OutputShape(LaunchShape in) const {
    return {in.frames * time_split, in.extent.Scaled(upsample)};
  }
  // Whether the convolution is one that reads the forms of form.h.
  bool CanReadForms() const;
  // Without any scratch but a page for the product of each of Winograd's points.
  Requirements BasicRequirements() const;
};

// The weights of a ConvFusion or an Epilogue, gathered from its parts.
struct FusionWeights {
  const Weights* conv = nullptr;
  std::span<const float> gamma;
  std::span<const float> in_gain;  // Of Form::kInt8.
  std::span<const float> out_gain;

  static FusionWeights Of(const Fused& fused, std::span<const Weights> weights);
};

// The longest chain from `first` that `set` can run: a ConvFusion, an Epilogue, or that node alone.
std::vector<NodeId> MatchLongestChain(const OperatorSet& set, const Graph& graph, NodeId first);

// The Winograd form whose tiles divide `frames`, if both of the convolution's widths are at least
// `least_width`; otherwise the plain one.
Form WinogradForm(const ConvFusion& fusion, int frames, int least_width);

}  // namespace vaestream

#endif  // VAESTREAM_KERNELS_SETS_CONV_FUSION_H_
