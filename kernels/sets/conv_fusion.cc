#include "kernels/sets/conv_fusion.h"

#include <algorithm>

namespace vaestream {
namespace {

// The pass over the sums of Form::kNested4x4 keeps a band of them in shared memory, of which some
// GPUs have only 99 KiB.
constexpr int kWidestNestedSums = 768;

// Walks along the parts of a Fused, each of which must read the one before.
class PartReader {
 public:
  explicit PartReader(const Fused& fused) : parts_(fused.parts) {}

  // Moves on to the next part if it is a T.
  template <typename T>
  const T* Take() {
    int next = at_ + 1;
    while (next < std::ssize(parts_) && Is<Input>(parts_[next].op)) ++next;
    if (next == std::ssize(parts_) || !Is<T>(parts_[next].op)) return nullptr;
    // Any other operand comes from outside, and is plain.
    const Fused::Part& part = parts_[next];
    if (std::ranges::count(part.inputs, at_) != 1 || next - at_ != std::ssize(part.inputs) ||
        (next > at_ + 1 && parts_[at_ + 1].form != Form::kPlain)) {
      return nullptr;
    }
    at_ = next;
    return &std::get<T>(part.op);
  }

  const Fused::Part& part() const { return parts_[at_]; }
  bool at_end() const { return at_ + 1 == std::ssize(parts_); }

 private:
  std::span<const Fused::Part> parts_;
  int at_ = 0;
};

std::optional<Epilogue> ReadEpilogue(PartReader& reader) {
  Epilogue epilogue;
  epilogue.residual = !reader.part().stored && reader.Take<Add>() != nullptr;
  if (reader.part().form != Form::kPlain) {
    epilogue.form = reader.part().form;
    return epilogue.form == Form::kBands && reader.at_end() ? std::optional(epilogue)
                                                            : std::nullopt;
  }
  epilogue.raw = reader.part().stored;
  if (const Norm* norm = reader.Take<Norm>()) {
    epilogue.epsilon = norm->epsilon;
    const bool silu = !reader.part().stored && reader.Take<Silu>() != nullptr;
    epilogue.norm = silu ? NormMode::kSilu : NormMode::kPlain;
    epilogue.form = reader.part().form;
  }
  return reader.at_end() ? std::optional(epilogue) : std::nullopt;
}

// The reader of `from` that a chain could go on to.
std::optional<NodeId> NextInChain(const Graph& graph, NodeId first, NodeId from) {
  const std::vector<NodeId>& readers = graph[from].readers;
  const auto norm =
      std::ranges::find_if(readers, [&](NodeId id) { return Is<Norm>(graph[id].op); });
  if (norm != readers.end()) return *norm;
  if (readers.size() != 1 || !Computes(graph[readers[0]].op)) return std::nullopt;
  const auto ready = [&](NodeId input) { return input == from || input < first; };
  return std::ranges::all_of(graph[readers[0]].inputs, ready) ? std::optional(readers[0])
                                                              : std::nullopt;
}

}  // namespace

std::optional<Epilogue> Epilogue::Parse(const Fused& fused) {
  PartReader reader(fused);
  return ReadEpilogue(reader);
}

std::optional<ConvFusion> ConvFusion::Parse(const Fused& fused) {
  PartReader reader(fused);
  ConvFusion fusion = {.in_form = reader.part().form};
  if (const Shuffle* before = reader.Take<Shuffle>()) {
    if (!before->is_nearest() || reader.part().stored) return std::nullopt;
    fusion.upsample = before->space;
  }
  const Conv* conv = reader.Take<Conv>();
  if (conv == nullptr || (fusion.upsample > 1 && conv->window.time_taps() > 1)) return std::nullopt;
  fusion.conv = *conv;

  const bool stored = reader.part().stored;
  if (const Pixels* pixels = stored ? nullptr : reader.Take<Pixels>()) {
    fusion.pixels = *pixels;
  } else if (const Shuffle* split = stored ? nullptr : reader.Take<Shuffle>()) {
    if (split->space > 1 || split->order != Shuffle::Order::kPhaseThenChannel ||
        reader.part().form != Form::kPlain) {
      return std::nullopt;
    }
    fusion.time_split = split->time;
    fusion.epilogue.raw = true;
  } else if (const std::optional<Epilogue> epilogue = ReadEpilogue(reader)) {
    fusion.epilogue = *epilogue;
  } else {
    return std::nullopt;
  }
  const Form out_form = fusion.epilogue.form;
  const bool alike = out_form == fusion.in_form ||
                     (fusion.in_form == Form::kWinograd4 && out_form == Form::kShortReach4);
  const bool forms_agree = fusion.in_form == Form::kPlain ||
                           (fusion.CanRead(fusion.in_form) && (out_form == Form::kPlain || alike));
  return reader.at_end() && forms_agree ? std::optional(fusion) : std::nullopt;
}

bool ConvFusion::CanRead(Form form) const {
  // Only a norm needs all of a pixel's channels at once.
  const bool fits =
      conv.out_channels <= (form == Form::kNested4x4 ? kWidestNestedSums : kWidestForm) ||
      (form == Form::kBands && !epilogue.normed());
  return conv.window.time_taps() == 3 && conv.window.halo == 1 &&
         conv.window.space == Padding::kZeros && fits && time_split == 1 && !pixels;
}

Requirements ConvFusion::BasicRequirements() const {
  Requirements needs = {.most_frames =
                            std::min(kMaxFrames - extra_frames(), kMaxFrames / time_split)};
  if (const int tile = TileFrames(in_form); tile > 0 && epilogue.form != in_form) {
    needs.scratch_pages[tile] = PagesFor(in_form, tile);
    needs.scratch_form = in_form;
  }
  if (epilogue.residual && epilogue.raw) needs.in_place_input = 1;
  return needs;
}

FusionWeights FusionWeights::Of(const Fused& fused, std::span<const Weights> weights) {
  FusionWeights found = {.in_gain = weights.front().int8_gain,
                         .out_gain = weights.back().int8_gain};
  for (size_t i = 0; i < weights.size(); ++i) {
    if (Is<Conv>(fused.parts[i].op)) found.conv = &weights[i];
    if (!weights[i].gamma.empty()) found.gamma = weights[i].gamma;
  }
  return found;
}

std::vector<NodeId> MatchLongestChain(const OperatorSet& set, const Graph& graph, NodeId first) {
  constexpr int kLongest = 5;  // Upsample, convolve, add, norm and SiLU.
  std::vector<NodeId> chain = {first};
  while (chain.size() < kLongest) {
    const std::optional<NodeId> next = NextInChain(graph, first, chain.back());
    if (!next) break;
    chain.push_back(*next);
  }
  while (!chain.empty() && !set.CanRun(Extract(graph, chain).fused).ok()) chain.pop_back();
  return chain;
}

Form TiledForm(const ConvFusion& fusion, int frames) {
  const Window& window = fusion.conv.window;
  const Form form = frames % 4 == 0 ? Form::kWinograd4 : Form::kWinograd2;
  const bool causal = window.future == 0 && window.time == Padding::kZeros;
  return causal && frames % 2 == 0 && fusion.CanRead(form) ? form : Form::kPlain;
}

Form BandedForm(const ConvFusion& fusion, int frames) {
  if (const int tile = TileFrames(TiledForm(fusion, frames)); tile > 0) {
    const Form nested = tile == 2 ? Form::kNested2x4 : Form::kNested4x4;
    return fusion.CanRead(nested) ? nested : Form::kPlain;
  }
  return fusion.CanRead(Form::kBands) ? Form::kBands : Form::kPlain;
}

}  // namespace vaestream
