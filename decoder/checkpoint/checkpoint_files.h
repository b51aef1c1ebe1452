// Which files of a folder or a repository are the VAE's.
#ifndef VAESTREAM_DECODER_CHECKPOINT_CHECKPOINT_FILES_H_
#define VAESTREAM_DECODER_CHECKPOINT_CHECKPOINT_FILES_H_

#include <string>

#include "absl/status/statusor.h"
#include "decoder/checkpoint/checkpoint.h"

namespace vaestream {

// A checkpoint with its config.json read and `origin.weights` on this machine, but no tensors yet.
// `source` is as for ReadCheckpoint.
absl::StatusOr<Checkpoint> FindCheckpoint(const std::string& source);

}  // namespace vaestream

#endif  // VAESTREAM_DECODER_CHECKPOINT_CHECKPOINT_FILES_H_
