#include "decoder/families/wan/synthetic.h"

#include <cmath>
#include <functional>
#include <numeric>
#include <utility>

#include "absl/strings/str_cat.h"
#include "kernels/selfcheck/seeded.h"

namespace vaestream {
namespace {

class SeededWeights {
 public:
  // The weights keep the input's variance, times `gain` squared. Realistic values matter even to
  // a benchmark, since a GPU at its power limit runs faster on zeros.
  void Conv(const std::string& name, std::vector<int64_t> shape, float gain = 1) {
    Add(name + ".bias", {shape[0]}, 0.1F, 0);
    const int64_t inputs = Count(shape) / shape[0];
    Add(name + ".weight", std::move(shape), gain * std::sqrt(3.0F / inputs), 0);
  }

  void Norm(const std::string& name, std::vector<int64_t> shape) {
    Add(name + ".gamma", std::move(shape), 0.5F, 1);
  }

  void Block(const std::string& name, int in, int out) {
    Norm(name + ".norm1", {in, 1, 1, 1});
    Conv(name + ".conv1", {out, in, 3, 3, 3});
    Norm(name + ".norm2", {out, 1, 1, 1});
    Conv(name + ".conv2", {out, out, 3, 3, 3});
    if (in != out) Conv(name + ".conv_shortcut", {out, in, 1, 1, 1});
  }

  Checkpoint Finish() && { return std::move(checkpoint_); }

 private:
  static int64_t Count(const std::vector<int64_t>& shape) {
    return std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
  }

  void Add(const std::string& name, std::vector<int64_t> shape, float radius, float center) {
    auto values = SeededValues(checkpoint_.tensors.size(), Count(shape), radius, center);
    checkpoint_.tensors[name] = {std::move(shape), std::move(values)};
  }

  Checkpoint checkpoint_;
};

Checkpoint Synthetic(int64_t width, bool wan22) {
  const LatentStatistics statistics = wan22 ? Wan22Statistics() : Wan21Statistics();
  const int64_t channels = std::ssize(statistics.mean);
  const int64_t widths[] = {4 * width, 4 * width, 2 * width, width};
  int64_t in = widths[0];
  SeededWeights weights;
  weights.Conv("post_quant_conv", {channels, channels, 1, 1, 1});
  weights.Conv("decoder.conv_in", {in, channels, 3, 3, 3});
  weights.Block("decoder.mid_block.resnets.0", in, in);
  weights.Norm("decoder.mid_block.attentions.0.norm", {in, 1, 1});
  weights.Conv("decoder.mid_block.attentions.0.to_qkv", {3 * in, in, 1, 1});
  weights.Conv("decoder.mid_block.attentions.0.proj", {in, in, 1, 1});
  weights.Block("decoder.mid_block.resnets.1", in, in);
  for (int stage = 0; stage < 4; ++stage) {
    const std::string name = absl::StrCat("decoder.up_blocks.", stage);
    for (int block = 0; block < 3; ++block) {
      weights.Block(absl::StrCat(name, ".resnets.", block), in, widths[stage]);
      in = widths[stage];
    }
    const std::string upsampler = name + (wan22 ? ".upsampler" : ".upsamplers.0");
    const int64_t out = wan22 ? in : in / 2;
    if (stage < 2) weights.Conv(upsampler + ".time_conv", {2 * in, in, 3, 1, 1});
    if (stage < 3) weights.Conv(upsampler + ".resample.1", {out, in, 3, 3});
    in = out;
  }
  weights.Norm("decoder.norm_out", {width, 1, 1, 1});
  weights.Conv("decoder.conv_out", {wan22 ? 12 : 3, width, 3, 3, 3}, 0.6F);
  Checkpoint checkpoint = std::move(weights).Finish();
  checkpoint.statistics = statistics;
  return checkpoint;
}

}  // namespace

Checkpoint SyntheticWan21(int width) { return Synthetic(width, /*wan22=*/false); }

Checkpoint SyntheticWan22(int width) { return Synthetic(width, /*wan22=*/true); }

}  // namespace vaestream
