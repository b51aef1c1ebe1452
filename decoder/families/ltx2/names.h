// Finds the decoder among a file's tensors, and gives them diffusers' names and layout. See Family.
#ifndef VAESTREAM_DECODER_FAMILIES_LTX2_NAMES_H_
#define VAESTREAM_DECODER_FAMILIES_LTX2_NAMES_H_

#include <string_view>

#include "absl/status/statusor.h"
#include "decoder/checkpoint/tensor_files.h"

namespace vaestream::ltx2 {

// The names of Lightricks' own code, which ComfyUI shares.
inline constexpr std::string_view kOriginalNaming = "Lightricks'";

bool MayUse(std::string_view name);
bool Claims(const NamedArrays& arrays, const Config& config);
absl::StatusOr<Renames> Rename(const NamedArrays& arrays, CheckpointOrigin& origin);

// Of a checkpoint that has been renamed.
bool IsDiffusion(const Checkpoint& checkpoint);

// Moves the statistics out of the tensors, splits each stacked qkv, and folds in any gates.
absl::Status UnifyTensors(Checkpoint& checkpoint);

}  // namespace vaestream::ltx2

#endif  // VAESTREAM_DECODER_FAMILIES_LTX2_NAMES_H_
