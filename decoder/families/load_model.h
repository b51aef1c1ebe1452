// From what a user names to a Model, through whichever family claims it.
#ifndef VAESTREAM_DECODER_FAMILIES_LOAD_MODEL_H_
#define VAESTREAM_DECODER_FAMILIES_LOAD_MODEL_H_

#include <string>

#include "absl/status/statusor.h"
#include "decoder/checkpoint/checkpoint.h"
#include "decoder/graph/model.h"

namespace vaestream {

// `source` is as for FindCheckpoint. Errors name the file.
absl::StatusOr<Checkpoint> ReadCheckpoint(const std::string& source);

// Reads widths and depths from the tensors. A tensor that is missing, surplus or of the wrong
// shape is an INVALID_ARGUMENT that names it.
absl::StatusOr<Model> BuildModel(Checkpoint checkpoint);

// Does both. `source` may also be synthetic:VARIANT.
absl::StatusOr<Model> LoadModel(const std::string& source);

}  // namespace vaestream

#endif  // VAESTREAM_DECODER_FAMILIES_LOAD_MODEL_H_
