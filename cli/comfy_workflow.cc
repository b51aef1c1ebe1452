#include "cli/comfy_workflow.h"

#include <optional>
#include <string>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "formats/json.h"

namespace vaestream::cli {
namespace {

using nlohmann::json;

constexpr std::string_view kWrapperPrefix = "WanVideo";

// Null if `object` is something else, or lacks the key.
const json& Member(const json& object, const std::string& key) {
  static const json kNull;
  const auto found = object.find(key);
  return found == object.end() ? kNull : *found;
}

std::string Text(const json& value) { return value.is_string() ? value.get<std::string>() : ""; }

// The space of the latents that a node of this type makes, unless it only passes them on.
std::optional<Space> SpaceMadeBy(const json& node) {
  const std::string type = Text(Member(node, "class_type"));
  if (type == "WanVideoLatentReScale") {
    const std::string direction = Text(Member(Member(node, "inputs"), "direction"));
    if (direction == "comfy_to_wrapper") return Space::kNormalized;
    return direction == "wrapper_to_comfy" ? Space::kRaw : Space::kUnknown;
  }
  const bool samples = absl::StrContains(type, "Sampler");
  if (type.starts_with(kWrapperPrefix) && (samples || type.starts_with("WanVideoEncode"))) {
    return Space::kNormalized;
  }
  if (samples || type.starts_with("VAEEncode")) return Space::kRaw;
  return std::nullopt;
}

// An input that another node feeds is a pair of that node's id and the index of its output.
SpaceClaim Trace(const json& graph, const json& saver) {
  constexpr int kLongestChain = 64;  // A file may hold a cycle.
  const json* node = &saver;
  for (int step = 0; step < kLongestChain; ++step) {
    const json& inputs = Member(*node, "inputs");
    const json& link = Member(inputs, inputs.contains("samples") ? "samples" : "latent");
    if (!link.is_array() || link.empty()) break;
    node = &Member(graph, Text(link.front()));
    if (const std::optional<Space> space = SpaceMadeBy(*node)) {
      return {*space, absl::StrCat("as ComfyUI's node ", Quoted(Text(Member(*node, "class_type"))),
                                   " gives it")};
    }
  }
  return {};
}

// Unknown unless all the nodes that save latents agree: the file does not say which one wrote it.
SpaceClaim TraceSavers(const json& graph) {
  std::optional<SpaceClaim> agreed;
  for (const json& node : graph) {
    const std::string type = Text(Member(node, "class_type"));
    if (!absl::StrContains(type, "Save") || !absl::StrContains(type, "Latent")) continue;
    const SpaceClaim claim = Trace(graph, node);
    if (agreed && agreed->space != claim.space) return {};
    agreed = claim;
  }
  return agreed.value_or(SpaceClaim{});
}

}  // namespace

SpaceClaim SpaceOfWorkflow(std::string_view prompt) {
  SpaceClaim usual = {Space::kRaw, "as ComfyUI saves it"};
  if (!absl::StrContains(prompt, absl::StrCat("\"", kWrapperPrefix))) return usual;
  // Python writes a bare NaN, which JSON lacks, for nodes that must always run.
  const absl::StatusOr<json> graph = ParseJsonObject(absl::StrReplaceAll(prompt, {{"NaN", "0"}}));
  SpaceClaim traced = graph.ok() ? TraceSavers(*graph) : SpaceClaim{};
  if (traced.space != Space::kUnknown) return traced;
  usual.doubt =
      "its workflow has nodes of WanVideoWrapper; if one of those made the latents, give --space "
      "normalized";
  return usual;
}

}  // namespace vaestream::cli
