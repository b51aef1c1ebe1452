// Reads the two spellings of each decoder's config. A key that is absent has the default of the
// code that wrote the file.
#include <algorithm>
#include <array>
#include <cmath>
#include <ranges>
#include <string>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "decoder/families/ltx2/ltx2.h"
#include "decoder/families/ltx2/names.h"
#include "decoder/families/ltx2/settings.h"
#include "formats/json.h"

namespace vaestream::ltx2 {
namespace {

using nlohmann::json;
using Triple = std::array<int, 3>;  // Time, height and width.

constexpr int kMostStages = 6;
constexpr int kMostBlocks = 64;

// An object's fields. The first fault is kept, and a field that has one reads as its default.
class Fields {
 public:
  Fields(json object, absl::Status& status) : object_(std::move(object)), status_(status) {}

  template <typename T>
  T Get(const char* key, T absent) {
    if (!object_.is_object() || !object_.contains(key) || object_[key].is_null()) return absent;
    try {
      return object_[key].template get<T>();
    } catch (const json::exception&) {
      Refuse(absl::StrCat(key, " cannot be ", Quoted(object_[key].dump())));
      return absent;
    }
  }

  // One value for each of `count` stages, which diffusers also lets a single value give.
  std::vector<bool> Flags(const char* key, size_t count, bool absent) {
    if (Get<json>(key, absent).is_boolean()) return std::vector(count, Get(key, absent));
    return AtLeast(key, count, Get(key, std::vector<bool>()));
  }

  template <typename T>
  std::vector<T> AtLeast(const char* key, size_t count, std::vector<T> values) {
    if (values.size() < count) {
      Refuse(absl::StrCat(key, " has ", values.size(), " entries for ", count, " stages"));
      values.resize(count);
    }
    return values;
  }

  // Refuses any value but `wanted`. `meaning` says what another would ask for.
  void Require(const char* key, const json& wanted, const json& absent, std::string_view meaning) {
    const json value = Get(key, absent);
    if (value == wanted) return;
    Refuse(absl::StrCat("this decoder has ", meaning, ", which is not supported: ", key, " is ",
                        object_.contains(key) ? "" : "absent, which means ", Quoted(value.dump()),
                        ", and must be ", wanted.dump()));
  }

  bool Reflects(const char* key) {
    if (Get<std::string>(key, "reflect") == "reflect") return true;
    Require(key, "zeros", "reflect", "another padding than zeros or a reflection");
    return false;
  }

  void RequirePatches() {
    Require("patch_size", kPatch, kPatch, "another size of patch");
    Require("patch_size_t", 1, 1, "patches in time");
  }

  Fields Nested(json object) { return {std::move(object), status_}; }
  void Refuse(std::string_view message) { status_.Update(absl::InvalidArgumentError(message)); }

 private:
  json object_;
  absl::Status& status_;
};

// `names` are for doubling time, space, and both.
ConvSettings::Stage Upsampler(Fields& fields, const std::string& kind,
                              std::array<std::string_view, 3> names) {
  if (std::ranges::count(names, kind) == 0) {
    fields.Refuse(absl::StrCat("this decoder has a block of the kind ", Quoted(kind),
                               " in place of an upsampler, which is not supported"));
  }
  return {.time = kind == names[1] ? 1 : 2, .space = kind == names[0] ? 1 : 2};
}

// Its lists run from the pixels back, except for upsample_type.
ConvSettings ConvOfDiffusers(Fields fields) {
  fields.Require("timestep_conditioning", false, false, "a timestep in its convolutions");
  fields.Require("scaling_factor", 1, 1, "a scale on its latents");
  fields.RequirePatches();
  ConvSettings settings = {.causal = fields.Get("decoder_causal", true),
                           .reflects = fields.Reflects("decoder_spatial_padding_mode")};
  const size_t count = fields.Get("decoder_block_out_channels", std::vector<int>(3)).size();
  const auto blocks = fields.AtLeast("decoder_layers_per_block", count + 1,
                                     fields.Get("decoder_layers_per_block", std::vector(4, 5)));
  const auto kinds =
      fields.AtLeast("upsample_type", count,
                     fields.Get("upsample_type", std::vector<std::string>(3, "spatiotemporal")));
  const std::vector<bool> shortcuts = fields.Flags("upsample_residual", count, true);
  if (std::ranges::count(fields.Flags("decoder_inject_noise", count, false), true) > 0) {
    fields.Refuse(
        "this decoder adds noise in its blocks, which is not supported: decoder_inject_noise must "
        "be false");
  }
  settings.stages = {{.blocks = blocks.back()}};
  for (size_t i = 0; i < count; ++i) {
    ConvSettings::Stage stage =
        Upsampler(fields, kinds[i], {"temporal", "spatial", "spatiotemporal"});
    stage.shortcut = shortcuts[shortcuts.size() - 1 - i];
    stage.blocks = blocks[blocks.size() - 2 - i];
    settings.stages.push_back(stage);
  }
  return settings;
}

// Its one list runs from the pixels back, and has blocks and upsamplers by turns.
ConvSettings ConvOfOriginal(Fields fields) {
  fields.Require("timestep_conditioning", false, true,
                 "a timestep in its convolutions, as LTX-Video 0.9's do");
  fields.Require("norm_layer", "pixel_norm", "pixel_norm", "another norm");
  fields.RequirePatches();
  ConvSettings settings = {.causal = fields.Get("causal_decoder", false),
                           .reflects = fields.Reflects("spatial_padding_mode"),
                           .stages = {{}}};
  const auto modules = fields.Get("decoder_blocks", std::vector<std::pair<std::string, json>>());
  bool blocks_next = true;
  for (const auto& [kind, value] : std::views::reverse(modules)) {
    Fields module = fields.Nested(value.is_number() ? json{{"num_layers", value}} : value);
    if (!std::exchange(blocks_next, !blocks_next)) {
      settings.stages.push_back(
          Upsampler(fields, kind, {"compress_time", "compress_space", "compress_all"}));
      settings.stages.back().shortcut = kind == "compress_all" && module.Get("residual", false);
    } else if (kind == "res_x") {
      module.Require("inject_noise", false, false, "noise in its blocks");
      settings.stages.back().blocks = module.Get("num_layers", 0);
    } else {
      fields.Refuse(absl::StrCat("this decoder has a block of the kind ", Quoted(kind),
                                 " in place of res_x, which is not supported"));
    }
  }
  if (modules.empty()) fields.Refuse("the config lists no decoder_blocks");
  return settings;
}

struct DiffusionLists {
  std::vector<int> depths = {4, 6, 4, 2, 8};
  std::vector<Triple> kernels = {{3, 7, 7}, {3, 7, 7}, {3, 5, 5}, {3, 5, 5}};
  std::vector<Triple> strides = {{1, 2, 2}, {2, 1, 1}, {2, 2, 2}, {2, 2, 2}};
  Triple last_kernel = {};
  double timestep = 0;
};

DiffusionSettings FromLists(Fields& fields, DiffusionLists lists) {
  const size_t count = lists.strides.size();
  lists.depths = fields.AtLeast("the list of depths", count + 1, lists.depths);
  lists.kernels = fields.AtLeast("the list of kernels", count, lists.kernels);
  lists.depths[count] = lists.depths.back();
  lists.kernels.resize(count);
  lists.kernels.push_back(lists.last_kernel);
  lists.strides.push_back({1, 1, 1});
  if (std::abs(lists.timestep) > 1e6 || lists.timestep != std::round(lists.timestep)) {
    fields.Refuse("the timestep's multiplier must be a whole number, of at most a million");
    return {};
  }
  DiffusionSettings settings = {.timestep = static_cast<int>(lists.timestep)};
  for (size_t i = 0; i <= count; ++i) {
    const Triple kernel = lists.kernels[i], stride = lists.strides[i];
    if (kernel[1] != kernel[2] || kernel[0] % 2 != 1 || kernel[1] % 2 != 1 ||
        stride[1] != stride[2] || std::ranges::min(stride) < 1 || std::ranges::max(stride) > 2) {
      fields.Refuse(absl::StrCat(
          "stage ", i + 1,
          " is not supported: its window must be odd, its stride 1 or 2, and both square"));
    }
    settings.stages.push_back({lists.depths[i], kernel[0], kernel[1], stride[0], stride[1]});
  }
  return settings;
}

DiffusionSettings DiffusionOfDiffusers(Fields fields) {
  fields.Require("decoder_num_inference_steps", 1, 1, "several steps");
  fields.Require("decoder_model_output_type", "x0", "x0", "velocity prediction");
  fields.Require("scaling_factor", 1, 1, "a scale on its latents");
  fields.RequirePatches();
  const DiffusionLists usual;
  return FromLists(fields, {fields.Get("decoder_stage_depths", usual.depths),
                            fields.Get("decoder_stage_kernels", usual.kernels),
                            fields.Get("decoder_upsample_strides", usual.strides),
                            fields.Get("decoder_stage5_kernel", Triple{11, 11, 11}),
                            fields.Get("decoder_timestep_scale_multiplier", 1000.0)});
}

DiffusionSettings DiffusionOfOriginal(const json& vae, absl::Status& status) {
  Fields outer(vae, status);
  Fields fields = outer.Nested(outer.Get("decoder", vae));
  fields.Require("default_num_inference_steps", 1, 2, "several steps");
  outer.Require("model_output_type", "x0", "v", "velocity prediction");
  fields.RequirePatches();
  const DiffusionLists usual;
  DiffusionLists lists = {.depths = fields.Get("stage_depths", usual.depths),
                          .kernels = fields.Get("stage_kernels", usual.kernels),
                          .last_kernel = fields.Get("stage5_kernel", Triple{3, 7, 7}),
                          .timestep = fields.Get("timestep_scale_multiplier", 1.0)};
  const auto upsamples = fields.Get("upsamples", std::vector<std::pair<Triple, int>>());
  if (!upsamples.empty()) lists.strides.clear();
  for (const auto& [stride, reduction] : upsamples) lists.strides.push_back(stride);
  return FromLists(fields, std::move(lists));
}

template <typename Settings>
absl::Status Save(const Settings& settings, const absl::Status& status, Checkpoint& checkpoint) {
  RETURN_IF_ERROR(status);
  const auto sound = [](const auto& stage) {
    return stage.blocks >= 0 && stage.blocks <= kMostBlocks;
  };
  if (settings.stages.size() > kMostStages || !std::ranges::all_of(settings.stages, sound)) {
    return absl::InvalidArgumentError(absl::StrCat(
        "a decoder has at most ", kMostStages, " stages, each of 0 to ", kMostBlocks, " blocks"));
  }
  settings.SaveIn(checkpoint);
  return absl::OkStatus();
}

absl::Status ReadDiffusers(Checkpoint& checkpoint) {
  if (checkpoint.config.json() == nullptr) {
    return absl::InvalidArgumentError(
        "an LTX-2 VAE with diffusers' names needs its config.json, which alone tells its padding "
        "and windows; give the folder that has both");
  }
  absl::Status status;
  const Fields fields(*checkpoint.config.json(), status);
  return IsDiffusion(checkpoint) ? Save(DiffusionOfDiffusers(fields), status, checkpoint)
                                 : Save(ConvOfDiffusers(fields), status, checkpoint);
}

absl::Status ReadOriginal(Checkpoint& checkpoint) {
  const auto text = checkpoint.metadata.find("config");
  if (text == checkpoint.metadata.end()) {
    return absl::InvalidArgumentError(
        "this LTX-2 VAE has lost the config in its metadata, which alone tells its padding and "
        "windows; give the file as it was published");
  }
  ASSIGN_OR_RETURN(const json config, ParseJsonObject(text->second),
                   _.SetPrepend() << "the config in its metadata: ");
  absl::Status status;
  const json vae = Fields(config, status).Get("vae", json::object());
  return IsDiffusion(checkpoint) ? Save(DiffusionOfOriginal(vae, status), status, checkpoint)
                                 : Save(ConvOfOriginal({vae, status}), status, checkpoint);
}

}  // namespace

absl::Status ReadSettings(Checkpoint& checkpoint) {
  const bool original = checkpoint.origin.naming == kOriginalNaming;
  const bool by_config = !original && checkpoint.config.json() != nullptr;
  RETURN_IF_ERROR(original ? ReadOriginal(checkpoint) : ReadDiffusers(checkpoint)).SetPrepend()
      << (by_config ? checkpoint.config.path() : checkpoint.origin.weights.front()) << ": ";
  return absl::OkStatus();
}

}  // namespace vaestream::ltx2
