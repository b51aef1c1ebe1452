// Finds the decoder among a file's tensors, and gives them diffusers' names. See Family.
#ifndef VAESTREAM_DECODER_FAMILIES_WAN_NAMES_H_
#define VAESTREAM_DECODER_FAMILIES_WAN_NAMES_H_

#include <string_view>

#include "absl/status/statusor.h"
#include "decoder/checkpoint/tensor_files.h"

namespace vaestream::wan {

// The names of Wan's own code, which ComfyUI shares.
inline constexpr std::string_view kOriginalNaming = "Wan's original";

bool MayUse(std::string_view name);
bool Claims(const NamedArrays& arrays, const Config& config);

// A tensor of the decoder that neither naming has keeps its name, for the graph's builder to
// refuse. INVALID_ARGUMENT if there are several decoders, or it is one of relatives.h.
absl::StatusOr<Renames> Rename(const NamedArrays& arrays, CheckpointOrigin& origin);

}  // namespace vaestream::wan

#endif  // VAESTREAM_DECODER_FAMILIES_WAN_NAMES_H_
