// Finds the decoder among a file's tensors, and gives them diffusers' names.
#ifndef VAESTREAM_DECODER_FAMILIES_WAN_CHECKPOINT_NAMES_H_
#define VAESTREAM_DECODER_FAMILIES_WAN_CHECKPOINT_NAMES_H_

#include <map>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "decoder/checkpoint/checkpoint.h"
#include "formats/array.h"

namespace vaestream {

// From a tensor's name in diffusers to its name in the file.
using Renames = std::map<std::string, std::string>;

// True of every tensor of a decoder, in either naming and under any prefix, and of few others.
bool MayBeDecoders(std::string_view name);

// Also sets the `naming`, `prefix` and `spellings` of `origin`. A tensor of the decoder that
// neither naming has keeps its name, for the graph's builder to refuse. INVALID_ARGUMENT unless
// there is exactly one decoder.
absl::StatusOr<Renames> FindDecoder(const NamedArrays& arrays, CheckpointOrigin& origin);

}  // namespace vaestream

#endif  // VAESTREAM_DECODER_FAMILIES_WAN_CHECKPOINT_NAMES_H_
