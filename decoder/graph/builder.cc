#include "decoder/graph/builder.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "formats/array.h"

namespace vaestream {
namespace {

int PaddedChannels(Value x) { return x.blocks * PaddedWidth(x.width); }

// From PyTorch's [filter, channel, tap] to [filter, tap, channel], with both widths padded.
Weights Repack(const Conv& conv, int in, const ConvLayout& layout, const std::vector<float>& filter,
               const std::vector<float>& bias) {
  if (filter.empty()) return {};
  const int64_t taps = conv.filter_size() / conv.in_channels;
  const int64_t filters = std::ssize(filter) / taps / in;
  Weights weights = {.filter = std::vector<float>(conv.out_channels * conv.filter_size()),
                     .bias = std::vector<float>(conv.out_channels)};
#pragma omp parallel for if (filter.size() > 1 << 16)
  for (int64_t f = 0; f < filters; ++f) {
    const int64_t padded_f = f / layout.out * PaddedWidth(layout.out) + f % layout.out;
    const int64_t source = layout.order.empty() ? f : layout.order[f];
    if (!bias.empty()) weights.bias[padded_f] = bias[source];
    for (int64_t tap = 0; tap < taps; ++tap) {
      for (int64_t c = 0; c < in; ++c) {
        weights.filter[(padded_f * taps + tap) * conv.in_channels + c] =
            filter[(source * in + c) * taps + tap];
      }
    }
  }
  return weights;
}

int LeastLatentSide(const Graph& graph) {
  int least = 1;
  for (const Node& node : graph.nodes()) {
    const Window window = WindowOf(node.op);
    if (window.space != Padding::kReflect && window.space != Padding::kShift) continue;
    const int pixels = window.space == Padding::kShift ? window.space_taps() : window.halo + 1;
    least = std::max(least, CeilDiv(pixels, node.shape.scale));
  }
  return least;
}

}  // namespace

bool GraphBuilder::Has(const std::string& name) const {
  const auto next = checkpoint_.tensors.lower_bound(name + ".");
  return next != checkpoint_.tensors.end() && next->first.starts_with(name + ".");
}

int GraphBuilder::Width(const std::string& name, int axis) {
  constexpr int kWidest = 1 << 16;
  const auto found = checkpoint_.tensors.find(name + ".weight");
  if (found == checkpoint_.tensors.end()) {
    Refuse(absl::StrCat("tensor ", name, ".weight is missing"));
    return 1;
  }
  const std::vector<int64_t>& shape = found->second.shape;
  if (std::ssize(shape) > axis && shape[axis] >= 1 && shape[axis] <= kWidest) {
    return static_cast<int>(shape[axis]);
  }
  Refuse(absl::StrCat("tensor ", found->first, " is ", ShapeText(shape),
                      ", which is not a layer's shape"));
  return 1;
}

Value GraphBuilder::Latents(int channels) {
  const size_t means = checkpoint_.statistics.mean.size();
  if (means != channels) {
    Refuse(absl::StrFormat("latents_mean has %d values, but the latents have %d channels", means,
                           channels));
  }
  model_.info.latent_channels = channels;
  return Append("latents", Input{PaddedWidth(channels)}, {}, channels);
}

Value GraphBuilder::Conv(const std::string& name, Value x, ConvLayout layout) {
  if (layout.out == 0) layout.out = CeilDiv(Width(name, 0), layout.blocks);
  const int filters = layout.blocks * layout.out;
  const Window& window = layout.window;
  std::vector<int64_t> shape = {filters, x.width};
  if (layout.rank == 5) shape.push_back(window.time_taps());
  shape.resize(layout.rank, window.space_taps());
  std::vector<float> filter = Take(name + ".weight", shape);
  const std::vector<float> bias =
      layout.bias ? Take(name + ".bias", {filters}) : std::vector<float>();
  if (!status_.ok()) return {};
  // Adding the input is adding 1 to the tap of the result's own pixel.
  const int64_t area = int64_t{window.space_taps()} * window.space_taps();
  for (int64_t f = 0; layout.adds_input && !filter.empty() && f < filters; ++f) {
    filter[((f * x.width + f % x.width) * window.time_taps() + window.past) * area + area / 2] += 1;
  }
  const vaestream::Conv conv = {PaddedWidth(x.width), layout.blocks * PaddedWidth(layout.out),
                                window};
  Value y = Append(name, conv, {x}, layout.out, Repack(conv, x.width, layout, filter, bias));
  y.blocks = layout.blocks;
  return y;
}

Value GraphBuilder::RmsNorm(const std::string& name, Value x, const NormLayout& layout) {
  std::vector<int64_t> shape(layout.rank, 1);
  shape[0] = x.width;
  auto gamma = layout.tensor.empty() ? std::vector<float>(x.width, 1) : Take(layout.tensor, shape);
  const auto width = static_cast<float>(x.width);
  for (float& value : gamma) value *= std::sqrt(width);
  gamma.resize(PaddedWidth(x.width));
  return Append(name, Norm{layout.epsilon * width}, {x}, x.width, {.gamma = std::move(gamma)});
}

Value GraphBuilder::Silu(Value x) {
  return Append(NameAfter(x, "silu"), vaestream::Silu{}, {x}, x.width);
}

Value GraphBuilder::SwiGlu(Value x) {
  return Append(NameAfter(x, "swiglu"), vaestream::SwiGlu{}, {x}, x.width);
}

Value GraphBuilder::QkNormRope(const std::string& name, Value x, vaestream::QkNormRope rope,
                               float factor) {
  std::vector<float> gamma = Take(name + ".weight", {rope.head_size});
  const auto size = static_cast<float>(rope.head_size);
  for (float& value : gamma) value *= std::sqrt(size) * factor;
  rope.rotated = x.width;
  rope.epsilon *= size;
  Value y = Append(name, rope, {x}, x.width, {.gamma = std::move(gamma)});
  y.blocks = x.blocks;
  return y;
}

Value GraphBuilder::NeighborhoodAttention(const std::string& name, Value q, Value kv, int head_size,
                                          Window window) {
  return Append(name, vaestream::NeighborhoodAttention{q.width, head_size, window}, {kv, q},
                q.width);
}

Value GraphBuilder::Noise(Value like) {
  return Append("noise", vaestream::Noise{}, {like}, Noise::kChannels);
}

Value GraphBuilder::Add(Value x, Value y) {
  return Append(NameAfter(x, "add"), vaestream::Add{}, {x, y}, x.width);
}

Value GraphBuilder::Attention(const std::string& name, Value qkv) {
  const float scale = 1 / std::sqrt(static_cast<float>(qkv.width));
  return Append(name, vaestream::Attention{PaddedWidth(qkv.width), scale}, {qkv}, qkv.width);
}

Value GraphBuilder::Upsample(const std::string& name, Value x, int factor) {
  return Append(name, vaestream::Shuffle::Nearest(PaddedChannels(x), factor), {x}, x.width);
}

Value GraphBuilder::BlocksToTime(Value x) {
  const vaestream::Shuffle shuffle = {.in_channels = PaddedChannels(x),
                                      .out_channels = PaddedWidth(x.width),
                                      .time = x.blocks,
                                      .order = vaestream::Shuffle::Order::kPhaseThenChannel};
  return Append(NameAfter(x, "split"), shuffle, {x}, x.width);
}

Value GraphBuilder::Shuffle(const std::string& name, Value x, ShuffleLayout layout) {
  const int values = layout.out * layout.time * layout.space * layout.space;
  if (values % x.width != 0) {
    Refuse(absl::StrFormat("%s cannot spread %d channels over %d values evenly", name, x.width,
                           values));
  }
  const vaestream::Shuffle shuffle = {PaddedChannels(x), PaddedWidth(layout.out), layout.time,
                                      layout.space, values / x.width};
  return Append(name, shuffle, {x}, layout.out);
}

Value GraphBuilder::DropFrames(Value x, int count) {
  if (count == 0) return x;
  return Append(NameAfter(x, "drop"), vaestream::DropFrames{count}, {x}, x.width);
}

Value GraphBuilder::PrependFrames(Value head, int count, Value rest) {
  return Append(NameAfter(rest, "prepend"), vaestream::PrependFrames{count}, {head, rest},
                rest.width);
}

Value GraphBuilder::RepeatLastFrame(Value x, int count, int least_latents) {
  return Append(NameAfter(x, "repeat"), vaestream::RepeatLastFrame{count, least_latents}, {x},
                x.width);
}

Value GraphBuilder::CutFrames(Value x, int count, int least_latents) {
  return Append(NameAfter(x, "cut"), vaestream::CutFrames{count, least_latents}, {x}, x.width);
}

void GraphBuilder::Pixels(Value x, int patch) {
  if (x.width != 3 * patch * patch) {
    Refuse(absl::StrFormat("the last layer has %d channels, where patches of %dx%d pixels need %d",
                           x.width, patch, patch, 3 * patch * patch));
  }
  Append("pixels", vaestream::Pixels{patch}, {x}, 3);
}

absl::StatusOr<Model> GraphBuilder::Finish() && {
  if (!checkpoint_.tensors.empty()) {
    Refuse(absl::StrCat("tensor ", Quoted(checkpoint_.tensors.begin()->first),
                        " has no place in a ", checkpoint_.family, " decoder"));
  }
  RETURN_IF_ERROR(status_);
  RETURN_IF_ERROR(ValidateDecoder(model_.graph));
  model_.info.statistics = checkpoint_.statistics;
  model_.info.spatial_stride = model_.graph.back().shape.scale;
  model_.info.temporal_stride = model_.graph.back().shape.rate;
  model_.info.least_latent_side = LeastLatentSide(model_.graph);
  return std::move(model_);
}

std::vector<float> GraphBuilder::Take(const std::string& name, const std::vector<int64_t>& shape) {
  auto node = checkpoint_.tensors.extract(name);
  if (node.empty()) {
    Refuse(absl::StrCat("tensor ", name, " is missing"));
  } else if (node.mapped().shape != shape) {
    Refuse(absl::StrCat("tensor ", name, " is ", ShapeText(node.mapped().shape),
                        ", where the model needs ", ShapeText(shape)));
  }
  if (!status_.ok()) return {};
  return std::move(node.mapped().values);
}

std::string GraphBuilder::NameAfter(Value x, std::string_view suffix) const {
  return x.node < 0 ? "" : absl::StrCat(model_.graph[x.node].name, ".", suffix);
}

Value GraphBuilder::Append(std::string_view name, const Op& op, const std::vector<Value>& inputs,
                           int width, Weights weights) {
  if (!status_.ok()) return {};
  std::vector<NodeId> nodes;
  nodes.reserve(inputs.size());
  for (const Value input : inputs) nodes.push_back(input.node);
  const absl::StatusOr<NodeId> node =
      model_.graph.Append(std::string(absl::StripPrefix(name, "decoder.")), op, std::move(nodes));
  Update(node.status());
  if (!node.ok()) return {};
  model_.weights.push_back(std::move(weights));
  return {*node, width};
}

}  // namespace vaestream
