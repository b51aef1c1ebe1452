#include "decoder/families/ltx2/synthetic.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "decoder/families/ltx2/ltx2.h"
#include "decoder/families/ltx2/settings.h"

namespace vaestream::ltx2 {
namespace {

constexpr int64_t kChannels = 128;
constexpr int64_t kPatchChannels = int64_t{3} * kPatch * kPatch;

template <typename Settings>
Checkpoint Finish(SeededTensors tensors, const Settings& settings) {
  Checkpoint checkpoint = std::move(tensors).Finish(
      kFamily, {std::vector<float>(kChannels, 0), std::vector<float>(kChannels, 1)});
  settings.SaveIn(checkpoint);
  return checkpoint;
}

Checkpoint Convolutional(const ConvSettings& settings, const std::vector<int64_t>& widths,
                         Fill fill) {
  SeededTensors tensors(fill);
  tensors.Conv("decoder.conv_in.conv", {widths[0], kChannels, 3, 3, 3});
  for (size_t i = 0; i < widths.size(); ++i) {
    const auto& [time, space, shortcut, blocks] = settings.stages[i];
    const std::string name =
        i == 0 ? "decoder.mid_block" : absl::StrCat("decoder.up_blocks.", i - 1);
    if (i > 0) {
      tensors.Conv(name + ".upsamplers.0.conv.conv",
                   {widths[i] * time * space * space, widths[i - 1], 3, 3, 3});
    }
    for (int conv = 0; conv < 2 * blocks; ++conv) {
      tensors.Conv(absl::StrCat(name, ".resnets.", conv / 2, ".conv", conv % 2 + 1, ".conv"),
                   {widths[i], widths[i], 3, 3, 3});
    }
  }
  tensors.Conv("decoder.conv_out.conv", {kPatchChannels, widths.back(), 3, 3, 3}, 0.6F);
  return Finish(std::move(tensors), settings);
}

void Block(SeededTensors& tensors, const std::string& name, int64_t width, int64_t head_size) {
  for (const char* norm : {".norm1", ".norm2"}) tensors.Scale(name + norm + ".weight", {width});
  for (const char* norm : {"q", "k"})
    tensors.Scale(name + ".attn.norm_" + norm + ".weight", {head_size});
  for (const char* to : {"q", "k", "v", "out.0"})
    tensors.Conv(name + ".attn.to_" + to, {width, width});
  for (const char* w : {"gate", "up"})
    tensors.Weight(name + ".mlp.w_" + w + ".weight", {4 * width, width});
  tensors.Weight(name + ".mlp.w_down.weight", {width, 4 * width});
}

}  // namespace

Checkpoint SyntheticLtx20(int width, Fill fill) {
  const ConvSettings::Stage stage = {2, 2, true, 5};
  const int64_t unit = width;
  return Convolutional({.reflects = true, .stages = {{.blocks = 5}, stage, stage, stage}},
                       {8 * unit, 4 * unit, 2 * unit, unit}, fill);
}

Checkpoint SyntheticLtx25(int width, Fill fill) {
  const int64_t unit = width;
  return Convolutional(
      {.stages =
           {{.blocks = 2}, {2, 2, false, 2}, {2, 2, false, 4}, {2, 1, false, 6}, {1, 2, false, 4}}},
      {8 * unit, 4 * unit, 4 * unit, 2 * unit, unit}, fill);
}

Checkpoint SyntheticLtx25Diffusion(int width, Fill fill) {
  const DiffusionSettings settings = {
      .stages = {{4, 3, 7, 1, 2}, {6, 3, 7, 2, 1}, {4, 3, 5, 2, 2}, {2, 3, 5, 2, 2}, {8, 11, 11}}};
  const int64_t unit = width;
  const int64_t widths[] = {8 * unit, 4 * unit, 2 * unit, 2 * unit, unit};
  const int64_t head_size = std::min(width, 64);
  constexpr int64_t kEmbedding = 384;
  SeededTensors tensors(fill);
  tensors.Conv("decoder.conv_in", {widths[0], kChannels});
  for (int i = 0; i < 4; ++i) {
    const DiffusionSettings::Stage& stage = settings.stages[i];
    for (int block = 0; block < stage.blocks; ++block) {
      Block(tensors, absl::StrCat("decoder.det_stages.", i, ".", block), widths[i], head_size);
    }
    tensors.Conv(absl::StrCat("decoder.upsamples.", i, ".proj"),
                 {widths[i + 1] * stage.time * stage.space * stage.space, widths[i]}, 0.5F);
  }
  tensors.Conv("decoder.t_embedder.timestep_embedder.linear_1", {kEmbedding, 256});
  tensors.Conv("decoder.t_embedder.timestep_embedder.linear_2", {kEmbedding, kEmbedding});
  tensors.Conv("decoder.shared_adaln.proj", {7 * unit, kEmbedding});
  tensors.Conv("decoder.conv_in_x_t", {unit, kPatchChannels});
  for (int block = 0; block < settings.stages.back().blocks; ++block) {
    const std::string name = absl::StrCat("decoder.diff_blocks.", block);
    Block(tensors, name, unit, head_size);
    tensors.Conv(name + ".context_proj", {unit, unit});
    tensors.Weight(name + ".scale_shift_table", {7, unit});
  }
  tensors.Scale("decoder.norm_out.weight", {unit});
  tensors.Conv("decoder.conv_out", {kPatchChannels, unit}, 0.4F);
  return Finish(std::move(tensors), settings);
}

}  // namespace vaestream::ltx2
