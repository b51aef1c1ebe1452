#ifndef VAESTREAM_DECODER_CHECKPOINT_CHECKPOINT_CONFIG_H_
#define VAESTREAM_DECODER_CHECKPOINT_CHECKPOINT_CONFIG_H_

#include <string>

#include "absl/status/statusor.h"
#include "decoder/checkpoint/checkpoint.h"

namespace vaestream {

// A checkpoint with what a diffusers config.json says, and no tensors yet. INVALID_ARGUMENT if the
// file is malformed or is another class of model's.
absl::StatusOr<Checkpoint> ReadConfig(const std::string& path);

}  // namespace vaestream

#endif  // VAESTREAM_DECODER_CHECKPOINT_CHECKPOINT_CONFIG_H_
