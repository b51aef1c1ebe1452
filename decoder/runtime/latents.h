// Checks a caller's latents and puts them in the form that the decoder takes.
#ifndef VAESTREAM_DECODER_RUNTIME_LATENTS_H_
#define VAESTREAM_DECODER_RUNTIME_LATENTS_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "decoder/graph/model.h"

namespace vaestream {

// Real latents stay below 20. Far larger ones mean a failed generator, and overflow fp16.
inline constexpr float kLargestLatentValue = 1000;

struct LatentChunk {
  int64_t first_latent = 0;  // For messages.
  int64_t latents = 0;
  Extent extent;
  DType dtype = DType::kFp32;
  bool channels_first = true;  // [C,T,H,W] if set, else [T,C,H,W].
  bool normalized = false;
  std::string_view data;
};

// One raw latent as a frame in the device's precision.
using PackedLatent = std::string;

// INVALID_ARGUMENT if the size disagrees with the shape, or a value is not finite or too large.
// Thread-safe.
absl::StatusOr<std::vector<PackedLatent>> PackLatents(const ModelInfo& model, DType precision,
                                                      const LatentChunk& chunk);

}  // namespace vaestream

#endif  // VAESTREAM_DECODER_RUNTIME_LATENTS_H_
