#include "decoder/families/ltx2/settings.h"

namespace vaestream::ltx2 {

ConvSettings ConvSettings::Of(const Checkpoint& checkpoint) {
  const std::vector<int>& padding = checkpoint.settings.at("conv.padding");
  const std::vector<int>& rows = checkpoint.settings.at("conv.stages");
  ConvSettings settings = {.causal = padding[0] != 0, .reflects = padding[1] != 0};
  for (size_t i = 0; i < rows.size(); i += 4) {
    settings.stages.push_back({rows[i], rows[i + 1], rows[i + 2] != 0, rows[i + 3]});
  }
  return settings;
}

void ConvSettings::SaveIn(Checkpoint& checkpoint) const {
  checkpoint.settings["conv.padding"] = {causal, reflects};
  std::vector<int>& rows = checkpoint.settings["conv.stages"] = {};
  for (const Stage& stage : stages) {
    rows.insert(rows.end(), {stage.time, stage.space, stage.shortcut, stage.blocks});
  }
}

DiffusionSettings DiffusionSettings::Of(const Checkpoint& checkpoint) {
  const std::vector<int>& rows = checkpoint.settings.at("diffusion.stages");
  DiffusionSettings settings = {.timestep = checkpoint.settings.at("diffusion.timestep")[0]};
  for (size_t i = 0; i < rows.size(); i += 5) {
    settings.stages.push_back({rows[i], rows[i + 1], rows[i + 2], rows[i + 3], rows[i + 4]});
  }
  return settings;
}

void DiffusionSettings::SaveIn(Checkpoint& checkpoint) const {
  checkpoint.settings["diffusion.timestep"] = {timestep};
  std::vector<int>& rows = checkpoint.settings["diffusion.stages"] = {};
  for (const Stage& stage : stages) {
    rows.insert(rows.end(),
                {stage.blocks, stage.time_taps, stage.space_taps, stage.time, stage.space});
  }
}

}  // namespace vaestream::ltx2
