#include "decoder/families/wan/graph.h"

#include <optional>
#include <string>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "decoder/families/wan/wan.h"

namespace vaestream::wan {
namespace {

constexpr Window kCausal3x3x3 = {.past = 2, .halo = 1};

std::string StageName(int stage) { return absl::StrCat("decoder.up_blocks.", stage); }

std::string BlockName(int stage, int block) {
  return absl::StrCat(StageName(stage), ".resnets.", block);
}

std::string UpsamplerName(int stage, bool wan22) {
  return StageName(stage) + (wan22 ? ".upsampler" : ".upsamplers.0");
}

struct Structure {
  bool wan22 = false;
  int blocks = 1;                  // In each stage.
  std::vector<bool> doubles_time;  // For each stage but the last, which has no upsampler.
};

// The tensors decide the structure, but config.json shows when a whole module's are missing.
absl::StatusOr<Structure> ReadStructure(const GraphBuilder& b, const Config& config) {
  Structure found = {.wan22 = b.Has("decoder.up_blocks.0.upsampler")};
  int stages = 1;
  while (b.Has(StageName(stages))) ++stages;
  for (int stage = 0; stage < stages; ++stage) {
    // Every stage has as many blocks as the fullest, so a missing one is an error.
    while (b.Has(BlockName(stage, found.blocks))) ++found.blocks;
    if (stage == stages - 1) break;
    found.doubles_time.push_back(b.Has(UpsamplerName(stage, found.wan22) + ".time_conv"));
  }
  // Else a published file that lacks a time_conv would load, and give half the frames.
  if (config.path().empty() && stages == 4) found.doubles_time = {true, true, false};

  ASSIGN_OR_RETURN(const auto blocks, config.Count("num_res_blocks"));
  if (blocks) found.blocks = *blocks + 1;
  // The misspelling is in the published files. The list is the encoder's, so it is reversed.
  ASSIGN_OR_RETURN(const auto halves_time, config.Booleans("temperal_downsample"));
  if (halves_time) found.doubles_time.assign(halves_time->rbegin(), halves_time->rend());
  constexpr int kMostStages = 6;
  if (found.doubles_time.size() < kMostStages) return found;
  return absl::InvalidArgumentError(absl::StrCat("the decoder has ", found.doubles_time.size() + 1,
                                                 " stages; the limit is ", kMostStages));
}

Value NormSilu(GraphBuilder& b, const std::string& name, Value x) {
  return b.Silu(b.RmsNorm(name, x, {.tensor = name + ".gamma", .rank = 4}));
}

Value ResidualBlock(GraphBuilder& b, const std::string& name, Value x) {
  Value y = b.Conv(name + ".conv1", NormSilu(b, name + ".norm1", x), {.window = kCausal3x3x3});
  if (y.width != x.width) x = b.Conv(name + ".conv_shortcut", x, {.out = y.width});
  y = NormSilu(b, name + ".norm2", y);
  return b.Add(b.Conv(name + ".conv2", y, {.out = y.width, .window = kCausal3x3x3}), x);
}

Value AttentionBlock(GraphBuilder& b, const std::string& name, Value x) {
  Value y = b.RmsNorm(name + ".norm", x, {.tensor = name + ".norm.gamma", .rank = 3});
  y = b.Attention(name, b.Conv(name + ".to_qkv", y, {.out = x.width, .blocks = 3, .rank = 4}));
  return b.Add(b.Conv(name + ".proj", y, {.out = x.width, .rank = 4}), x);
}

// A clip's first frame passes by, and stays out of the convolution's history.
Value DoubleTime(GraphBuilder& b, const std::string& name, Value x) {
  const Value pairs =
      b.Conv(name, b.DropFrames(x, 1), {.out = x.width, .blocks = 2, .window = {.past = 2}});
  return b.PrependFrames(x, 1, b.BlocksToTime(pairs));
}

Value DoubleSpace(GraphBuilder& b, const std::string& name, Value x) {
  return b.Conv(name, b.Upsample(name, x, 2), {.window = {.halo = 1}, .rank = 4});
}

Value Stage(GraphBuilder& b, const Structure& structure, int stage, Value x) {
  const bool last = stage == std::ssize(structure.doubles_time);
  const int time = !last && structure.doubles_time[stage] ? 2 : 1;
  const std::string upsampler = UpsamplerName(stage, structure.wan22);
  std::optional<Value> shortcut;
  if (structure.wan22 && !last) {
    const ShuffleLayout layout = {b.Width(upsampler + ".resample.1", 0), time, 2};
    shortcut = b.DropFrames(b.Shuffle(StageName(stage) + ".avg_shortcut", x, layout), time - 1);
  }
  for (int block = 0; block < structure.blocks; ++block) {
    x = ResidualBlock(b, BlockName(stage, block), x);
  }
  if (last) return x;
  if (time == 2) x = DoubleTime(b, upsampler + ".time_conv", x);
  x = DoubleSpace(b, upsampler + ".resample.1", x);
  return shortcut ? b.Add(x, *shortcut) : x;
}

// Wan 2.2 ends in patches of 2x2 pixels. So does the upscaling fine-tune of Wan 2.1, whose channels
// are in the order of PyTorch's pixel_shuffle: [colour, row, column], where Pixels has the column
// first.
void Head(GraphBuilder& b, const Structure& structure, Value x) {
  x = NormSilu(b, "decoder.norm_out", x);
  const bool upscales = !structure.wan22 && b.Width("decoder.conv_out", 0) == 12;
  const int patch = structure.wan22 || upscales ? 2 : 1;
  ConvLayout layout = {.out = 3 * patch * patch, .window = kCausal3x3x3};
  if (upscales) layout.order = {0, 2, 1, 3, 4, 6, 5, 7, 8, 10, 9, 11};
  b.Pixels(b.Conv("decoder.conv_out", x, layout), patch);
}

}  // namespace

std::string_view Build(GraphBuilder& b, const Checkpoint& checkpoint) {
  const absl::StatusOr<Structure> read = ReadStructure(b, checkpoint.config);
  b.Update(read.status());
  const Structure structure = read.value_or(Structure{});

  Value x = b.Latents(b.Width("post_quant_conv", 1));
  x = b.Conv("post_quant_conv", x, {.out = x.width});
  x = b.Conv("decoder.conv_in", x, {.window = kCausal3x3x3});
  x = ResidualBlock(b, "decoder.mid_block.resnets.0", x);
  x = AttentionBlock(b, "decoder.mid_block.attentions.0", x);
  x = ResidualBlock(b, "decoder.mid_block.resnets.1", x);
  for (int stage = 0; stage <= std::ssize(structure.doubles_time); ++stage) {
    x = Stage(b, structure, stage, x);
  }
  Head(b, structure, x);
  return structure.wan22 ? kWan22 : kWan21;
}

}  // namespace vaestream::wan
