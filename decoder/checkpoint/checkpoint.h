// A VAE decoder's weights on the host, under diffusers' names.
#ifndef VAESTREAM_DECODER_CHECKPOINT_CHECKPOINT_H_
#define VAESTREAM_DECODER_CHECKPOINT_CHECKPOINT_H_

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "formats/array_file.h"

namespace vaestream {

struct Tensor {
  std::vector<int64_t> shape;
  std::vector<float> values;
};

// For each latent channel: raw = normalized * std + mean.
struct LatentStatistics {
  std::vector<float> mean;
  std::vector<float> std;
};

// The statistics published with Wan 2.1, and with Wan 2.2 TI2V-5B.
LatentStatistics Wan21Statistics();
LatentStatistics Wan22Statistics();

// Wan's own code and ComfyUI share the original names.
enum class Naming : uint8_t { kDiffusers, kOriginal };

// What a checkpoint was read from. None of it enters the digest.
struct CheckpointOrigin {
  std::vector<std::string> weights;  // The path of the file, or of each shard.
  std::string config;                // The path of config.json, if one was used.
  Container container = Container::kSafetensors;
  Naming naming = Naming::kDiffusers;
  std::string prefix;           // What precedes every name in the file, such as "vae.".
  std::set<std::string> types;  // Of the stored values: "fp32", "bf16" and so on.
  // The start of each module's names, in diffusers' spelling and in the file's.
  std::map<std::string, std::string> spellings;

  // "torch.save, fp32, Wan's original tensor names, no config.json".
  std::string Describe() const;

  // `status` with the tensors that it names spelt as in the file.
  absl::Status Respell(const absl::Status& status) const;
};

struct Checkpoint {
  std::map<std::string, Tensor, std::less<>> tensors;  // The decoder's only.
  LatentStatistics statistics;

  // What config.json says of the structure. The tensors decide it, but these show when a whole
  // block's tensors are missing.
  std::optional<int> blocks_per_stage;
  std::optional<std::vector<bool>> stage_doubles_time;

  CheckpointOrigin origin;
};

// `source` is a file of weights, a folder with a VAE in it, or a Hugging Face repository, written
// ORG/NAME[@REVISION][:PATH], whose VAE is first fetched to the cache. docs/models.md has the
// rules. Errors name the file.
absl::StatusOr<Checkpoint> ReadCheckpoint(const std::string& source);

// "sha256:" and the digest of the tensors and statistics, whatever file they came from.
std::string Digest(const Checkpoint& checkpoint);

}  // namespace vaestream

#endif  // VAESTREAM_DECODER_CHECKPOINT_CHECKPOINT_H_
