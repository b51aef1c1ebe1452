#include "decoder/families/wan/synthetic.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "decoder/families/wan/statistics.h"
#include "decoder/families/wan/wan.h"

namespace vaestream::wan {
namespace {

void Block(SeededTensors& tensors, const std::string& name, int64_t in, int64_t out) {
  tensors.Scale(name + ".norm1.gamma", {in, 1, 1, 1});
  tensors.Conv(name + ".conv1", {out, in, 3, 3, 3});
  tensors.Scale(name + ".norm2.gamma", {out, 1, 1, 1});
  tensors.Conv(name + ".conv2", {out, out, 3, 3, 3});
  if (in != out) tensors.Conv(name + ".conv_shortcut", {out, in, 1, 1, 1});
}

Checkpoint Synthetic(int64_t width, bool wan22, Fill fill) {
  const LatentStatistics statistics = wan22 ? Wan22Statistics() : Wan21Statistics();
  const int64_t channels = std::ssize(statistics.mean);
  const int64_t widths[] = {4 * width, 4 * width, 2 * width, width};
  int64_t in = widths[0];
  SeededTensors tensors(fill);
  tensors.Conv("post_quant_conv", {channels, channels, 1, 1, 1});
  tensors.Conv("decoder.conv_in", {in, channels, 3, 3, 3});
  Block(tensors, "decoder.mid_block.resnets.0", in, in);
  tensors.Scale("decoder.mid_block.attentions.0.norm.gamma", {in, 1, 1});
  tensors.Conv("decoder.mid_block.attentions.0.to_qkv", {3 * in, in, 1, 1});
  tensors.Conv("decoder.mid_block.attentions.0.proj", {in, in, 1, 1});
  Block(tensors, "decoder.mid_block.resnets.1", in, in);
  for (int stage = 0; stage < 4; ++stage) {
    const std::string name = absl::StrCat("decoder.up_blocks.", stage);
    for (int block = 0; block < 3; ++block) {
      Block(tensors, absl::StrCat(name, ".resnets.", block), in, widths[stage]);
      in = widths[stage];
    }
    const std::string upsampler = name + (wan22 ? ".upsampler" : ".upsamplers.0");
    const int64_t out = wan22 ? in : in / 2;
    if (stage < 2) tensors.Conv(upsampler + ".time_conv", {2 * in, in, 3, 1, 1});
    if (stage < 3) tensors.Conv(upsampler + ".resample.1", {out, in, 3, 3});
    in = out;
  }
  tensors.Scale("decoder.norm_out.gamma", {width, 1, 1, 1});
  tensors.Conv("decoder.conv_out", {wan22 ? 12 : 3, width, 3, 3, 3}, 0.6F);
  return std::move(tensors).Finish(kFamily, statistics);
}

}  // namespace

Checkpoint SyntheticWan21(int width, Fill fill) { return Synthetic(width, /*wan22=*/false, fill); }

Checkpoint SyntheticWan22(int width, Fill fill) { return Synthetic(width, /*wan22=*/true, fill); }

}  // namespace vaestream::wan
