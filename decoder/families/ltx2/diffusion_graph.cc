#include <algorithm>
#include <cmath>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "decoder/families/ltx2/graphs.h"
#include "decoder/families/ltx2/ltx2.h"
#include "decoder/families/ltx2/modulation.h"

namespace vaestream::ltx2 {
namespace {

using Stage = DiffusionSettings::Stage;

constexpr float kEpsilon = 1e-6F;

Value Linear(GraphBuilder& b, const std::string& name, Value x, int out = 0, int blocks = 1) {
  return b.Conv(name, x, {.out = out, .blocks = blocks, .rank = 2});
}

Value Norm(GraphBuilder& b, const std::string& name, Value x) {
  return b.RmsNorm(name, x, {.tensor = name + ".weight", .epsilon = kEpsilon});
}

// Makes one tensor of two, each of `shape`.
void Stack(GraphBuilder& b, const std::string& both, const std::string& first,
           const std::string& second, std::vector<int64_t> shape) {
  std::vector<float> values = b.Take(first, shape);
  const std::vector<float> more = b.Take(second, shape);
  values.insert(values.end(), more.begin(), more.end());
  shape[0] *= 2;
  b.Put(both, {std::move(shape), std::move(values)});
}

// Keys share their pages with values, and the MLP's gate shares its product with what it gates.
void StackLayers(GraphBuilder& b, const std::string& block, int width) {
  const std::string to = block + ".attn.to_";
  Stack(b, to + "kv.weight", to + "k.weight", to + "v.weight", {width, width});
  Stack(b, to + "kv.bias", to + "k.bias", to + "v.bias", {width});
  const std::string w = block + ".mlp.w_";
  const int64_t hidden = b.Width(w + "gate", 0);
  Stack(b, w + "gate_up.weight", w + "gate.weight", w + "up.weight", {hidden, width});
  b.Put(w + "gate_up.bias", {{2 * hidden}, std::vector<float>(2 * hidden)});
}

// About a quarter of a head turns with time, and the rest in whole pairs with rows and columns.
int TimeChannels(int head_size) {
  const int quarter = head_size / 8 * 2;
  return (head_size - quarter) % 4 == 0 ? quarter : quarter - 2;
}

// Queries come after the keys, straight before their attention. In a long window they would wait
// for several frames, so there they get a norm of their own: a set can then make them from `x`,
// which waits in any case.
Value Attention(GraphBuilder& b, const std::string& block, Value x, const Stage& stage) {
  const std::string name = block + ".attn";
  const int head_size = b.Width(name + ".norm_q", 0);
  const QkNormRope rope = {
      .head_size = head_size, .time_channels = TimeChannels(head_size), .epsilon = kEpsilon};
  const bool long_window = stage.time_taps > 3;
  if (long_window) {
    const Tensor gamma = {{x.width}, b.Take(block + ".norm1.weight", {x.width})};
    b.Put(block + ".norm1.weight", gamma);
    b.Put(block + ".norm1_q.weight", gamma);
  }
  Value normed = Norm(b, block + ".norm1", x);
  const Value kv =
      b.QkNormRope(name + ".norm_k", Linear(b, name + ".to_kv", normed, x.width, 2), rope);
  if (long_window) normed = Norm(b, block + ".norm1_q", x);
  const float scale = 1 / std::sqrt(static_cast<float>(head_size));
  const Value q =
      b.QkNormRope(name + ".norm_q", Linear(b, name + ".to_q", normed, x.width), rope, scale);
  const Window window = {stage.time_taps / 2, stage.time_taps / 2, stage.space_taps / 2,
                         Padding::kShift, Padding::kShift};
  return Linear(b, name + ".to_out.0", b.NeighborhoodAttention(name, q, kv, head_size, window),
                x.width);
}

Value Block(GraphBuilder& b, const std::string& name, Value x, const Stage& stage) {
  x = b.Add(Attention(b, name, x, stage), x);
  const Value hidden =
      b.SwiGlu(Linear(b, name + ".mlp.w_gate_up", Norm(b, name + ".norm2", x), 0, 2));
  return b.Add(b.Conv(name + ".mlp.w_down", hidden, {.out = x.width, .rank = 2, .bias = false}), x);
}

// Lightricks' code lengthens a clip to this, by repeating its last latent, so that windows fit.
int LeastLatents(const DiffusionSettings& settings) {
  int least = 1;
  int rate = 1;
  for (const Stage& stage : settings.stages) {
    least = std::max(least, CeilDiv(stage.time_taps, rate));
    rate *= stage.time;
  }
  // Its rule forgets the frames that upsampling drops, which it makes up for in the last stage.
  return std::max(least, 1 + CeilDiv(settings.stages.back().time_taps - 1, rate));
}

}  // namespace

std::string_view BuildDiffusion(GraphBuilder& b, const DiffusionSettings& settings) {
  // The last latent is repeated through the first stages, so that their windows do not shift at the
  // end of the clip.
  const int least = LeastLatents(settings);
  int repeated = settings.stages.front().time_taps - 1;
  Value x = b.RepeatLastFrame(b.Latents(b.Width("decoder.conv_in", 1)), repeated, least);
  x = Linear(b, "decoder.conv_in", x);
  for (int i = 0; i < std::ssize(settings.stages) - 1; ++i) {
    const Stage& stage = settings.stages[i];
    for (int block = 0; block < stage.blocks; ++block) {
      const std::string name = absl::StrCat("decoder.det_stages.", i, ".", block);
      StackLayers(b, name, x.width);
      x = Block(b, name, x, stage);
    }
    const std::string name = absl::StrCat("decoder.upsamples.", i);
    x = Unfold(b, name, Linear(b, name + ".proj", x), stage.time, stage.space);
    repeated *= stage.time;
  }
  const Value context = b.CutFrames(x, repeated, least);

  x = Linear(b, "decoder.conv_in_x_t", b.Noise(context));
  const Modulation modulation(b, settings.timestep, x.width);
  for (int block = 0; block < settings.stages.back().blocks; ++block) {
    const std::string name = absl::StrCat("decoder.diff_blocks.", block);
    StackLayers(b, name, x.width);
    modulation.FoldInto(name);
    x = b.Add(Linear(b, name + ".context_proj", context, x.width), x);
    x = Block(b, name, x, settings.stages.back());
  }
  x = Norm(b, "decoder.norm_out", b.CutFrames(x, 0, 1));
  b.Pixels(Linear(b, "decoder.conv_out", x, 3 * kPatch * kPatch), kPatch);
  return kLtx25Diffusion;
}

}  // namespace vaestream::ltx2
