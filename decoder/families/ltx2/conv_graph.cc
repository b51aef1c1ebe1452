#include <algorithm>
#include <string>

#include "absl/strings/str_cat.h"
#include "decoder/families/ltx2/graphs.h"
#include "decoder/families/ltx2/ltx2.h"

namespace vaestream::ltx2 {
namespace {

Value NormSilu(GraphBuilder& b, const std::string& name, Value x) {
  return b.Silu(b.RmsNorm(name, x, {.epsilon = 1e-8F}));
}

Value ResidualBlock(GraphBuilder& b, const std::string& name, Value x, Window window) {
  const ConvLayout layout = {.out = x.width, .window = window};
  const Value y = b.Conv(name + ".conv1.conv", NormSilu(b, name + ".norm1", x), layout);
  return b.Add(b.Conv(name + ".conv2.conv", NormSilu(b, name + ".norm2", y), layout), x);
}

}  // namespace

std::string_view BuildConvolutional(GraphBuilder& b, const ConvSettings& settings) {
  const Window window = {.past = settings.causal ? 2 : 1,
                         .future = settings.causal ? 0 : 1,
                         .halo = 1,
                         .time = Padding::kRepeat,
                         .space = settings.reflects ? Padding::kReflect : Padding::kZeros};
  Value x = b.Latents(b.Width("decoder.conv_in.conv", 1));
  x = b.Conv("decoder.conv_in.conv", x, {.window = window});
  for (int i = 0; i < std::ssize(settings.stages); ++i) {
    const ConvSettings::Stage& stage = settings.stages[i];
    const std::string name =
        i == 0 ? "decoder.mid_block" : absl::StrCat("decoder.up_blocks.", i - 1);
    if (i > 0) {
      // The shortcut unfolds the input and tiles its channels, which is the same as tiling first.
      const std::string upsampler = name + ".upsamplers.0";
      x = b.Conv(upsampler + ".conv.conv", x, {.window = window, .adds_input = stage.shortcut});
      x = Unfold(b, upsampler, x, stage.time, stage.space);
    }
    for (int block = 0; block < stage.blocks; ++block) {
      x = ResidualBlock(b, absl::StrCat(name, ".resnets.", block), x, window);
    }
  }
  x = NormSilu(b, "decoder.norm_out", x);
  b.Pixels(b.Conv("decoder.conv_out.conv", x, {.out = 3 * kPatch * kPatch, .window = window}),
           kPatch);
  return std::ranges::any_of(settings.stages, &ConvSettings::Stage::shortcut) ? kLtx20 : kLtx25;
}

}  // namespace vaestream::ltx2
