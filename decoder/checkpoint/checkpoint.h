// A VAE decoder's weights on the host, under the names that its family chose.
#ifndef VAESTREAM_DECODER_CHECKPOINT_CHECKPOINT_H_
#define VAESTREAM_DECODER_CHECKPOINT_CHECKPOINT_H_

#include <cstdint>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "decoder/checkpoint/config.h"
#include "formats/array_file.h"

namespace vaestream {

struct Tensor {
  std::vector<int64_t> shape;
  std::vector<float> values;

  // Points into `values`.
  Array AsArray() const {
    const std::string_view bytes(reinterpret_cast<const char*>(values.data()),
                                 values.size() * sizeof(float));
    return {.dtype = DType::kFp32, .shape = shape, .data = bytes};
  }
};

// For each latent channel: raw = normalized * std + mean.
struct LatentStatistics {
  std::vector<float> mean;
  std::vector<float> std;
};

// What a checkpoint was read from. None of it enters the digest.
struct CheckpointOrigin {
  std::vector<std::string> weights;  // The path of the file, or of each shard.
  Container container = Container::kSafetensors;
  std::string naming = "diffusers'";  // Whose tensor names the file has.
  std::string prefix;                 // What precedes every name in the file, such as "vae.".
  std::set<std::string> types;        // Of the stored values: "fp32", "bf16" and so on.
  // The start of each module's names, in the family's spelling and in the file's.
  std::map<std::string, std::string> spellings;

  // `status` with the tensors that it names spelt as in the file.
  absl::Status Respell(const absl::Status& status) const;
};

struct Checkpoint {
  std::string family;                                  // The name of the Family that can build it.
  std::map<std::string, Tensor, std::less<>> tensors;  // The decoder's only.
  LatentStatistics statistics;
  // What the graph depends on that no tensor shows, such as a window or a kind of padding.
  std::map<std::string, std::vector<int>> settings;
  Config config;
  Metadata metadata;  // Of a safetensors file.
  CheckpointOrigin origin;

  // Such as "safetensors, fp32, diffusers' tensor names, no config.json".
  std::string DescribeOrigin() const;
};

// "sha256:" and the digest of the tensors, statistics and settings, whatever file they came from.
std::string Digest(const Checkpoint& checkpoint);

}  // namespace vaestream

#endif  // VAESTREAM_DECODER_CHECKPOINT_CHECKPOINT_H_
