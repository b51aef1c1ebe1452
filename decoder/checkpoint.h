// A VAE decoder's weights on the host, under diffusers' names.
#ifndef VAESTREAM_DECODER_CHECKPOINT_H_
#define VAESTREAM_DECODER_CHECKPOINT_H_

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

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

struct Checkpoint {
  std::map<std::string, Tensor, std::less<>> tensors;  // The decoder's only.
  LatentStatistics statistics;

  // What config.json says of the structure. The tensors decide it, but these show when a whole
  // block's tensors are missing.
  std::optional<int> blocks_per_stage;
  std::optional<std::vector<bool>> stage_doubles_time;
};

// Reads a diffusers folder: a VAE's own, or a pipeline's with `vae/` in it. Errors name the file.
absl::StatusOr<Checkpoint> ReadCheckpoint(const std::string& folder);

// "sha256:" and the digest of the tensors and statistics, whatever file they came from.
std::string Digest(const Checkpoint& checkpoint);

}  // namespace vaestream

#endif  // VAESTREAM_DECODER_CHECKPOINT_H_
