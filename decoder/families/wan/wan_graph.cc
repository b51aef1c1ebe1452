#include "decoder/families/wan/wan_graph.h"

#include <cmath>
#include <optional>
#include <string>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "decoder/graph/weight_source.h"

namespace vaestream {
namespace {

// The sum of some layer, which later layers may ask for raw, normalized, or both.
struct Sum {
  int layer = 0;
  int width = 0;
};

// Follows the reference's order of modules.
class WanGraphBuilder {
 public:
  explicit WanGraphBuilder(Checkpoint& checkpoint)
      : checkpoint_(checkpoint),
        weights_(checkpoint),
        wan22_(weights_.Has("decoder.up_blocks.0.upsampler")) {}

  absl::StatusOr<Model> Build() && {
    ASSIGN_OR_RETURN(const int channels, weights_.Width("post_quant_conv", 1));
    if (checkpoint_.statistics.mean.size() != channels) {
      return absl::InvalidArgumentError(
          absl::StrFormat("latents_mean has %d values, but the latents have %d channels",
                          checkpoint_.statistics.mean.size(), channels));
    }
    ASSIGN_OR_RETURN(Sum x,
                     Conv("post_quant_conv", kLatentValue, {.in = channels, .out = channels}));
    ASSIGN_OR_RETURN(x, CausalConv("decoder.conv_in", Raw(x), x.width));
    ASSIGN_OR_RETURN(x, ResidualBlock("decoder.mid_block.resnets.0", x));
    ASSIGN_OR_RETURN(x, Attention("decoder.mid_block.attentions.0", x));
    ASSIGN_OR_RETURN(x, ResidualBlock("decoder.mid_block.resnets.1", x));
    ASSIGN_OR_RETURN(x, Stages(x));
    ASSIGN_OR_RETURN(const ValueId normed, Normed("decoder.norm_out", x, Norm::kSilu));
    const int patch = wan22_ ? 2 : 1;
    ASSIGN_OR_RETURN(x, CausalConv("decoder.conv_out", normed, x.width, 3 * patch * patch));
    model_.layers.back().spec.pixels = true;
    model_.layers.back().spec.patch = patch;
    RETURN_IF_ERROR(weights_.CheckAllTaken());

    model_.info = {.architecture = wan22_ ? "wan2.2" : "wan2.1",
                   .statistics = checkpoint_.statistics,
                   .latent_channels = channels,
                   .spatial_stride = scale_ * patch,
                   .temporal_stride = frames_};
    return std::move(model_);
  }

 private:
  absl::StatusOr<Sum> Stages(Sum x) {
    const auto stage_name = [](int stage) { return absl::StrCat("decoder.up_blocks.", stage); };
    const auto block_name = [&](int stage, int block) {
      return absl::StrCat(stage_name(stage), ".resnets.", block);
    };
    // Every stage has as many blocks as the fullest, so a missing one is an error.
    int stages = 1;
    while (weights_.Has(stage_name(stages))) ++stages;
    int blocks = 1;
    for (int stage = 0; stage < stages; ++stage) {
      while (weights_.Has(block_name(stage, blocks))) ++blocks;
    }
    blocks = checkpoint_.blocks_per_stage.value_or(blocks);
    const auto& doubles_time = checkpoint_.stage_doubles_time;
    if (doubles_time) stages = static_cast<int>(doubles_time->size()) + 1;
    constexpr int kMostStages = 6;
    if (stages > kMostStages) {
      return absl::InvalidArgumentError(
          absl::StrCat("the decoder has ", stages, " stages; the limit is ", kMostStages));
    }

    for (int stage = 0; stage < stages; ++stage) {
      const bool last = stage == stages - 1;
      const std::string name = stage_name(stage) + (wan22_ ? ".upsampler" : ".upsamplers.0");
      const bool doubles =
          !last && (doubles_time ? (*doubles_time)[stage] : weights_.Has(name + ".time_conv"));
      std::optional<Sum> shortcut;
      if (wan22_ && !last) {
        ASSIGN_OR_RETURN(const int out, weights_.Width(name + ".resample.1", 0));
        ASSIGN_OR_RETURN(shortcut, Spread(stage_name(stage) + ".avg_shortcut", x, out, doubles));
      }
      for (int block = 0; block < blocks; ++block) {
        ASSIGN_OR_RETURN(x, ResidualBlock(block_name(stage, block), x));
      }
      if (last) break;
      if (doubles) {
        ASSIGN_OR_RETURN(x, DoubleTime(name + ".time_conv", x));
      }
      ASSIGN_OR_RETURN(x, DoubleSpace(name + ".resample.1", x));
      if (shortcut) x = AddResidual(x, *shortcut);
    }
    return x;
  }

  absl::StatusOr<Sum> Spread(const std::string& name, Sum x, int out, bool doubles_time) {
    const int time_split = doubles_time ? 2 : 1;
    const int values = out * time_split * 4;
    if (values % x.width != 0) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "%s cannot spread %d channels over %d values evenly", name, x.width, values));
    }
    const OpSpec spec = {.kind = OpKind::kSpread,
                         .in_channels = PaddedWidth(x.width),
                         .out_channels = PaddedWidth(out),
                         .upsample = 2,
                         .time_split = time_split,
                         .repeats = values / x.width};
    return Append(name, spec, {}, Raw(x), out);
  }

  absl::StatusOr<Sum> ResidualBlock(const std::string& name, Sum x) {
    ASSIGN_OR_RETURN(ValueId normed, Normed(name + ".norm1", x, Norm::kSilu));
    ASSIGN_OR_RETURN(Sum y, CausalConv(name + ".conv1", normed, x.width));
    if (y.width != x.width) {
      ASSIGN_OR_RETURN(x, Conv(name + ".conv_shortcut", Raw(x), {.in = x.width, .out = y.width}));
    }
    ASSIGN_OR_RETURN(normed, Normed(name + ".norm2", y, Norm::kSilu));
    ASSIGN_OR_RETURN(y, CausalConv(name + ".conv2", normed, y.width, y.width));
    return AddResidual(y, x);
  }

  absl::StatusOr<Sum> Attention(const std::string& name, Sum x) {
    ASSIGN_OR_RETURN(const ValueId normed, Normed(name + ".norm", x, Norm::kPlain));
    ConvShape shape = {.in = x.width, .out = x.width, .blocks = 3, .is_2d = true};
    ASSIGN_OR_RETURN(const Sum qkv, Conv(name + ".to_qkv", normed, shape));
    const OpSpec spec = {.kind = OpKind::kAttention,
                         .in_channels = 3 * PaddedWidth(x.width),
                         .out_channels = PaddedWidth(x.width),
                         .attention_scale = 1 / std::sqrt(static_cast<float>(x.width))};
    const Sum mixed = Append(name, spec, {}, Raw(qkv), x.width);
    shape.blocks = 1;
    ASSIGN_OR_RETURN(const Sum y, Conv(name + ".proj", Raw(mixed), shape));
    return AddResidual(y, x);
  }

  absl::StatusOr<Sum> DoubleTime(const std::string& name, Sum x) {
    ASSIGN_OR_RETURN(
        x, Conv(name, Raw(x), {.in = x.width, .out = x.width, .blocks = 2, .time_taps = 3}));
    OpSpec& spec = model_.layers.back().spec;
    spec.time_split = 2;
    spec.out_channels /= 2;
    frames_ *= 2;
    return x;
  }

  absl::StatusOr<Sum> DoubleSpace(const std::string& name, Sum x) {
    ASSIGN_OR_RETURN(const int out, weights_.Width(name, 0));
    ASSIGN_OR_RETURN(
        x, Conv(name, Raw(x), {.in = x.width, .out = out, .space_taps = 3, .is_2d = true}));
    model_.layers.back().spec.upsample = 2;
    scale_ *= 2;
    return x;
  }

  // A 3x3x3 convolution. With `out` 0, the tensor gives the width.
  absl::StatusOr<Sum> CausalConv(const std::string& name, ValueId input, int in, int out = 0) {
    if (out == 0) {
      ASSIGN_OR_RETURN(out, weights_.Width(name, 0));
    }
    return Conv(name, input, {.in = in, .out = out, .time_taps = 3, .space_taps = 3});
  }

  absl::StatusOr<Sum> Conv(const std::string& name, ValueId input, const ConvShape& shape) {
    ASSIGN_OR_RETURN(OpWeights weights, weights_.TakeConv(name, shape));
    const OpSpec spec = {.in_channels = PaddedWidth(shape.in),
                         .out_channels = shape.blocks * PaddedWidth(shape.out),
                         .time_taps = shape.time_taps,
                         .space_taps = shape.space_taps};
    return Append(name, spec, std::move(weights), input, shape.out);
  }

  Sum Append(std::string_view name, const OpSpec& spec, OpWeights weights, ValueId input,
             int width) {
    model_.layers.push_back({.name = std::string(absl::StripPrefix(name, "decoder.")),
                             .spec = spec,
                             .weights = std::move(weights),
                             .input = input,
                             .scale = scale_,
                             .frames = frames_});
    return {static_cast<int>(model_.layers.size()) - 1, width};
  }

  ValueId Raw(Sum x) {
    Layer& layer = model_.layers[x.layer];
    if (!std::exchange(layer.spec.raw, true)) layer.raw = model_.values++;
    return layer.raw;
  }

  absl::StatusOr<ValueId> Normed(const std::string& name, Sum x, Norm norm) {
    Layer& layer = model_.layers[x.layer];
    ASSIGN_OR_RETURN(layer.weights.gamma, weights_.TakeGamma(name, x.width, norm == Norm::kPlain));
    layer.spec.norm = norm;
    return layer.normed = model_.values++;
  }

  Sum AddResidual(Sum y, Sum x) {
    model_.layers[y.layer].spec.residual = true;
    model_.layers[y.layer].residual = Raw(x);
    return y;
  }

  const Checkpoint& checkpoint_;
  WeightSource weights_;
  const bool wan22_;
  Model model_ = {.values = kLatentValue + 1};
  int scale_ = 1;
  int frames_ = 1;
};

}  // namespace

absl::StatusOr<Model> BuildWanGraph(Checkpoint checkpoint) {
  return WanGraphBuilder(checkpoint).Build();
}

}  // namespace vaestream
