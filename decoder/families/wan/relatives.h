// Checkpoints that have Wan's tensor names, but are not a decoder that can be built.
#ifndef VAESTREAM_DECODER_FAMILIES_WAN_RELATIVES_H_
#define VAESTREAM_DECODER_FAMILIES_WAN_RELATIVES_H_

#include "absl/status/status.h"
#include "decoder/checkpoint/tensor_files.h"

namespace vaestream::wan {

// INVALID_ARGUMENT that says which relative this is, where the graph's builder could only name a
// tensor that does not fit. `renames` is from diffusers' names to those of `arrays`.
absl::Status RefuseRelatives(const NamedArrays& arrays, const Renames& renames);

}  // namespace vaestream::wan

#endif  // VAESTREAM_DECODER_FAMILIES_WAN_RELATIVES_H_
