#include "decoder/families/ltx2/names.h"

#include <algorithm>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"

namespace vaestream::ltx2 {
namespace {

using Tensors = decltype(Checkpoint::tensors);

constexpr char kOriginalMean[] = "per_channel_statistics.mean-of-means";
constexpr char kNoiseInput[] = "decoder.conv_in_x_t.weight";

// A whole model's file has the video VAE under "vae.", beside an audio VAE with much the same
// names.
std::optional<std::string> FindPrefix(const NamedArrays& arrays) {
  for (std::string prefix : {"vae.", ""}) {
    const auto has = [&](const char* name) { return arrays.contains(prefix + name); };
    const bool video = has(kNoiseInput) || has("decoder.mid_block.resnets.0.conv1.conv.weight") ||
                       has("decoder.up_blocks.0.res_blocks.0.conv1.conv.weight");
    if (video && (has(kOriginalMean) || has("latents_mean"))) return prefix;
  }
  return std::nullopt;
}

// From diffusers' spelling of a part of a name to Lightricks'.
std::map<std::string, std::string> OriginalSpellings() {
  std::map<std::string, std::string> spellings = {
      {"latents_mean", kOriginalMean},
      {"latents_std", "per_channel_statistics.std-of-means"},
      {"mid_block.resnets.", "up_blocks.0.res_blocks."},
      {"attn.to_out.0.", "attn.proj."},
      {"attn.norm_q.", "attn.q_norm."},
      {"attn.norm_k.", "attn.k_norm."},
      {"t_embedder.timestep_embedder.linear_1.", "t_embedder.mlp.0."},
      {"t_embedder.timestep_embedder.linear_2.", "t_embedder.mlp.2."}};
  constexpr int kMostStages = 8;
  for (int i = 0; i < kMostStages; ++i) {
    spellings[absl::StrCat("up_blocks.", i, ".upsamplers.0.")] =
        absl::StrCat("up_blocks.", 2 * i + 1, ".");
    spellings[absl::StrCat("up_blocks.", i, ".resnets.")] =
        absl::StrCat("up_blocks.", 2 * i + 2, ".res_blocks.");
  }
  return spellings;
}

// No decode of a whole clip reads these.
bool IsUnused(std::string_view name) {
  return name == "decoder.type_emb" || absl::StrContains(name, ".coarse_");
}

absl::Status TakeStatistics(Checkpoint& checkpoint) {
  auto& [mean, std] = checkpoint.statistics;
  for (const auto& [name, values] : {std::pair("latents_mean", &mean), {"latents_std", &std}}) {
    auto node = checkpoint.tensors.extract(name);
    if (node.empty())
      return absl::InvalidArgumentError(absl::StrCat("tensor ", name, " is missing"));
    *values = std::move(node.mapped().values);
  }
  if (!mean.empty() && mean.size() == std.size() && std::ranges::min(std) > 0)
    return absl::OkStatus();
  return absl::InvalidArgumentError(
      "latents_mean and latents_std must have one length, with positive stds");
}

// A tensor that cannot be split stays, for the graph's builder to refuse.
void SplitQkv(Tensors& tensors, const std::string& name) {
  const Tensor& stacked = tensors.at(name);
  if (stacked.shape.empty() || stacked.shape[0] % 3 != 0) return;
  const int64_t third = std::ssize(stacked.values) / 3;
  auto first = stacked.values.begin();
  for (const char* part : {".to_q.", ".to_k.", ".to_v."}) {
    Tensor& tensor = tensors[absl::StrReplaceAll(name, {{".qkv.", part}})];
    tensor = {stacked.shape, {first, first + third}};
    tensor.shape[0] /= 3;
    first += third;
  }
  tensors.erase(name);
}

// A gate scales each result of the layer that ends its branch.
absl::Status FoldGate(Tensors& tensors, const std::string& name, const std::string& layer) {
  const std::vector<float> gate = std::move(tensors.extract(name).mapped().values);
  for (const char* part : {".weight", ".bias"}) {
    const auto found = tensors.find(layer + part);
    if (found == tensors.end()) continue;
    auto& [shape, values] = found->second;
    if (shape.empty() || shape[0] != std::ssize(gate)) {
      return absl::InvalidArgumentError(absl::StrCat("tensor ", Quoted(name), " has ", gate.size(),
                                                     " values, which do not fit ",
                                                     Quoted(found->first)));
    }
    for (size_t i = 0; i < values.size(); ++i) values[i] *= gate[i / (values.size() / gate.size())];
  }
  return absl::OkStatus();
}

}  // namespace

bool MayUse(std::string_view name) {
  absl::ConsumePrefix(&name, "vae.");
  return name.starts_with("decoder.") || name.starts_with("per_channel_statistics.") ||
         name.starts_with("latents_");
}

bool Claims(const NamedArrays& arrays, const Config& /*config*/) {
  return FindPrefix(arrays).has_value();
}

absl::StatusOr<Renames> Rename(const NamedArrays& arrays, CheckpointOrigin& origin) {
  origin.prefix = FindPrefix(arrays).value_or("");
  if (arrays.contains(origin.prefix + kOriginalMean)) {
    origin.naming = kOriginalNaming;
    origin.spellings = OriginalSpellings();
  }
  std::map<std::string, std::string> to_diffusers;
  for (const auto& [name, spelling] : origin.spellings) to_diffusers[spelling] = name;
  Renames renames;
  for (const auto& [spelling, array] : arrays) {
    std::string_view bare = spelling;
    if (!absl::ConsumePrefix(&bare, origin.prefix) || IsUnused(bare)) continue;
    const std::string name = absl::StrReplaceAll(bare, to_diffusers);
    if (!name.starts_with("decoder.") && name != "latents_mean" && name != "latents_std") continue;
    const auto [other, added] = renames.emplace(name, spelling);
    if (added) continue;
    return absl::InvalidArgumentError(absl::StrCat("tensors ", Quoted(other->second), " and ",
                                                   Quoted(spelling), " are for the same place"));
  }
  return renames;
}

bool IsDiffusion(const Checkpoint& checkpoint) {
  return checkpoint.settings.contains("diffusion.stages") ||
         checkpoint.tensors.contains(kNoiseInput);
}

absl::Status UnifyTensors(Checkpoint& checkpoint) {
  RETURN_IF_ERROR(checkpoint.origin.Respell(TakeStatistics(checkpoint)));
  std::vector<std::string> names;
  for (const auto& [name, tensor] : checkpoint.tensors) names.push_back(name);
  for (const std::string& name : names) {
    if (absl::StrContains(name, ".attn.qkv.")) SplitQkv(checkpoint.tensors, name);
    for (const auto& [gate, layer] : {std::pair(".gate_msa", ".attn.to_out.0"),
                                      {".gate_mlp", ".mlp.w_down"},
                                      {".gate_ctx", ".context_proj"}}) {
      if (!name.ends_with(gate)) continue;
      RETURN_IF_ERROR(
          FoldGate(checkpoint.tensors, name, absl::StrCat(absl::StripSuffix(name, gate), layer)));
    }
  }
  return absl::OkStatus();
}

}  // namespace vaestream::ltx2
