#include "decoder/checkpoint.h"

#include <openssl/evp.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <filesystem>
#include <memory>
#include <span>

#include "absl/log/check.h"
#include "absl/log/log.h"
#include "absl/status/status_macros.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "formats/json.h"
#include "formats/mapped_file.h"
#include "formats/safetensors.h"

namespace vaestream {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

constexpr char kWeightsFile[] = "diffusion_pytorch_model.safetensors";

bool AllFinite(std::span<const float> values) {
  return std::ranges::all_of(values, [](float value) { return std::isfinite(value); });
}

absl::Status ReadTensors(std::string_view file, Checkpoint& checkpoint) {
  ASSIGN_OR_RETURN(const NamedArrays arrays, ParseSafetensors(file));
  for (const auto& [name, array] : arrays) {
    if (!name.starts_with("decoder.") && !name.starts_with("post_quant_conv.")) continue;
    if (!array.dtype) {
      return absl::InvalidArgumentError(absl::StrCat("tensor ", Quoted(name), " is ",
                                                     Quoted(array.type_name),
                                                     "; it must be F32, F16 or BF16"));
    }
    const Tensor& tensor = checkpoint.tensors[name] = {array.shape, array.Floats()};
    if (!AllFinite(tensor.values)) {
      return absl::InvalidArgumentError(
          absl::StrCat("tensor ", Quoted(name), " holds NaN or infinity; the file is corrupt"));
    }
  }
  return absl::OkStatus();
}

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

absl::Status ReadConfig(std::string_view file, Checkpoint& checkpoint) {
  ASSIGN_OR_RETURN(const json config, ParseJsonObject(file));
  ASSIGN_OR_RETURN(const auto type, Field<std::string>(config, "_class_name", "a string"));
  if (type && type != "AutoencoderKLWan") {
    return absl::InvalidArgumentError(
        absl::StrCat("this is a ", Quoted(*type), ", not an AutoencoderKLWan"));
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
  if (!mean && !std) return absl::OkStatus();
  if (!mean || !std || mean->empty() || mean->size() != std->size() || !AllFinite(*mean) ||
      !AllFinite(*std) || std::ranges::min(*std) <= 0) {
    return absl::InvalidArgumentError(
        "latents_mean and latents_std must both be given, of one length, with positive stds");
  }
  checkpoint.statistics = {*mean, *std};
  return absl::OkStatus();
}

}  // namespace

LatentStatistics Wan21Statistics() {
  return {.mean = {-0.7571F, -0.7089F, -0.9113F, 0.1075F, -0.1745F, 0.9653F, -0.1517F, 1.5508F,
                   0.4134F, -0.0715F, 0.5517F, -0.3632F, -0.1922F, -0.9497F, 0.2503F, -0.2921F},
          .std = {2.8184F, 1.4541F, 2.3275F, 2.6558F, 1.2196F, 1.7708F, 2.6052F, 2.0743F, 3.2687F,
                  2.1526F, 2.8652F, 1.5579F, 1.6382F, 1.1253F, 2.8251F, 1.916F}};
}

LatentStatistics Wan22Statistics() {
  return {.mean = {-0.2289F, -0.0052F, -0.1323F, -0.2339F, -0.2799F, 0.0174F,  0.1838F,  0.1557F,
                   -0.1382F, 0.0542F,  0.2813F,  0.0891F,  0.157F,   -0.0098F, 0.0375F,  -0.1825F,
                   -0.2246F, -0.1207F, -0.0698F, 0.5109F,  0.2665F,  -0.2108F, -0.2158F, 0.2502F,
                   -0.2055F, -0.0322F, 0.1109F,  0.1567F,  -0.0729F, 0.0899F,  -0.2799F, -0.123F,
                   -0.0313F, -0.1649F, 0.0117F,  0.0723F,  -0.2839F, -0.2083F, -0.052F,  0.3748F,
                   0.0152F,  0.1957F,  0.1433F,  -0.2944F, 0.3573F,  -0.0548F, -0.1681F, -0.0667F},
          .std = {0.4765F, 1.0364F, 0.4514F, 1.1677F, 0.5313F, 0.499F,  0.4818F, 0.5013F,
                  0.8158F, 1.0344F, 0.5894F, 1.0901F, 0.6885F, 0.6165F, 0.8454F, 0.4978F,
                  0.5759F, 0.3523F, 0.7135F, 0.6804F, 0.5833F, 1.4146F, 0.8986F, 0.5659F,
                  0.7069F, 0.5338F, 0.4889F, 0.4917F, 0.4069F, 0.4999F, 0.6866F, 0.4093F,
                  0.5709F, 0.6065F, 0.6415F, 0.4944F, 0.5726F, 1.2042F, 0.5458F, 1.6887F,
                  0.3971F, 1.06F,   0.3943F, 0.5537F, 0.5444F, 0.4089F, 0.7468F, 0.7744F}};
}

absl::StatusOr<Checkpoint> ReadCheckpoint(const std::string& folder) {
  std::error_code ignored;
  fs::path root = folder;
  if (fs::exists(root / "vae" / kWeightsFile, ignored)) root /= "vae";
  if (!fs::exists(root / kWeightsFile, ignored)) {
    return absl::NotFoundError(absl::StrCat("no model at ", folder,
                                            ": give a diffusers folder with ", kWeightsFile,
                                            " in it, or synthetic:wan2.1"));
  }
  Checkpoint checkpoint;
  if (const std::string path = root / "config.json"; fs::exists(path, ignored)) {
    ASSIGN_OR_RETURN(const MappedFile file, MappedFile::Open(path));
    RETURN_IF_ERROR(ReadConfig(file.bytes(), checkpoint)).SetPrepend() << path << ": ";
  }
  if (checkpoint.statistics.mean.empty()) {
    LOG(WARNING) << root.string() << " gives no latents_mean or latents_std; using Wan 2.1's";
    checkpoint.statistics = Wan21Statistics();
  }
  const std::string path = root / kWeightsFile;
  ASSIGN_OR_RETURN(const MappedFile file, MappedFile::Open(path));
  RETURN_IF_ERROR(ReadTensors(file.bytes(), checkpoint)).SetPrepend() << path << ": ";
  return checkpoint;
}

std::string Digest(const Checkpoint& checkpoint) {
  const std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> context(EVP_MD_CTX_new(),
                                                                        EVP_MD_CTX_free);
  CHECK_EQ(EVP_DigestInit_ex(context.get(), EVP_sha256(), nullptr), 1);
  const auto add = [&](const auto& values) {
    const auto bytes = std::as_bytes(std::span(values));
    const uint64_t size = bytes.size();
    CHECK_EQ(EVP_DigestUpdate(context.get(), &size, sizeof(size)), 1);
    CHECK_EQ(EVP_DigestUpdate(context.get(), bytes.data(), size), 1);
  };
  for (const auto& [name, tensor] : checkpoint.tensors) {
    add(name);
    add(tensor.shape);
    add(tensor.values);
  }
  add(checkpoint.statistics.mean);
  add(checkpoint.statistics.std);
  std::array<unsigned char, 32> digest{};
  CHECK_EQ(EVP_DigestFinal_ex(context.get(), digest.data(), nullptr), 1);
  return "sha256:" +
         absl::BytesToHexString({reinterpret_cast<const char*>(digest.data()), digest.size()});
}

}  // namespace vaestream
