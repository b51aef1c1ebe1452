// The fusions round a convolution that today's sets have in common. A set may match others.
#ifndef VAESTREAM_KERNELS_SETS_CONV_FUSION_H_
#define VAESTREAM_KERNELS_SETS_CONV_FUSION_H_

#include <algorithm>
#include <optional>
#include <span>
#include <vector>

#include "kernels/sets/operator.h"
#include "kernels/sets/primitive_args.h"

namespace vaestream {

// What follows a sum:  raw = sum [+ residual];  normed = [silu](norm(raw)), in `form`. With no
// norm, `form` may be Form::kBands, and then holds `raw`.
struct Epilogue {
  bool residual = false;
  bool raw = false;  // Whether that is stored, as plain frames.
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
  bool CanRead(Form form) const;
  int least_width() const { return std::min(conv.in_channels, conv.out_channels); }

  // With the scratch that PointPage needs, and no other.
  Requirements BasicRequirements() const;
  // Where the products of a page of Winograd's points wait for the epilogue. That works in place if
  // its output has the same form.
  void* PointPage(const Job& job, int index) const {
    return epilogue.form == in_form ? job.outputs.back()[index] : job.scratch[index];
  }
};

// Along one axis, which of the two input pixels that it touches `tap` of three reads, for an output
// pixel with that `phase` of nearest 2x upsampling.
constexpr int FoldedTap(int phase, int tap) { return (phase + tap + 1) / 2 - phase; }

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

// Of Winograd's forms that the convolution can read with `frames` to a step, the one that works
// along time alone, and the one that has bands. Each is the plain form if there is none.
Form TiledForm(const ConvFusion& fusion, int frames);
Form BandedForm(const ConvFusion& fusion, int frames);

}  // namespace vaestream

#endif  // VAESTREAM_KERNELS_SETS_CONV_FUSION_H_
