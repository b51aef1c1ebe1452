#include "decoder/checkpoint/checkpoint_config.h"

#include <algorithm>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "formats/json.h"
#include "formats/mapped_file.h"

namespace vaestream {
namespace {

using nlohmann::json;

// The value at `key` if it is there, and an error if it is not `what` it must be.
template <typename T>
absl::StatusOr<std::optional<T>> Field(const json& config, const char* key, std::string_view what) {
  if (!config.contains(key) || config[key].is_null()) return std::nullopt;
  try {
    return config[key].get<T>();
  } catch (const json::exception&) {
    return absl::InvalidArgumentError(
        absl::StrCat(key, " must be ", what, ", not ", Quoted(config[key].dump())));
  }
}

absl::StatusOr<Checkpoint> ParseConfig(std::string_view file) {
  Checkpoint checkpoint;
  ASSIGN_OR_RETURN(const json config, ParseJsonObject(file));
  ASSIGN_OR_RETURN(const auto type, Field<std::string>(config, "_class_name", "a string"));
  if (type && type != "AutoencoderKLWan" && type != "AutoencoderKLQwenImage") {
    return absl::InvalidArgumentError(absl::StrCat(
        "this is a ", Quoted(*type), ", not an AutoencoderKLWan or AutoencoderKLQwenImage"));
  }
  ASSIGN_OR_RETURN(const auto blocks, Field<int16_t>(config, "num_res_blocks", "a number"));
  if (blocks) checkpoint.blocks_per_stage = *blocks + 1;
  // The misspelling is in the published files. The list is the encoder's, so it is reversed.
  ASSIGN_OR_RETURN(checkpoint.stage_doubles_time,
                   Field<std::vector<bool>>(config, "temperal_downsample", "a list of booleans"));
  if (auto& doubles = checkpoint.stage_doubles_time) std::reverse(doubles->begin(), doubles->end());

  using Floats = std::vector<float>;
  ASSIGN_OR_RETURN(const auto mean, Field<Floats>(config, "latents_mean", "a list of numbers"));
  ASSIGN_OR_RETURN(const auto std, Field<Floats>(config, "latents_std", "a list of numbers"));
  if (!mean && !std) return checkpoint;
  if (!mean || !std || mean->empty() || mean->size() != std->size() || !AllFinite(*mean) ||
      !AllFinite(*std) || std::ranges::min(*std) <= 0) {
    return absl::InvalidArgumentError(
        "latents_mean and latents_std must both be given, of one length, with positive stds");
  }
  checkpoint.statistics = {*mean, *std};
  return checkpoint;
}

}  // namespace

absl::StatusOr<Checkpoint> ReadConfig(const std::string& path) {
  ASSIGN_OR_RETURN(const MappedFile file, MappedFile::Open(path));
  ASSIGN_OR_RETURN(Checkpoint checkpoint, ParseConfig(file.bytes()),
                   _.SetPrepend() << path << ": ");
  checkpoint.origin.config = path;
  return checkpoint;
}

}  // namespace vaestream
