// Decodes one clip with two decoders of a model, in step, and measures how they differ.
#ifndef VAESTREAM_DECODER_VERIFY_COMPARISON_H_
#define VAESTREAM_DECODER_VERIFY_COMPARISON_H_

#include <cmath>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "decoder/runtime/decoder.h"
#include "decoder/runtime/latents.h"

namespace vaestream {

// What one layer stored.
struct LayerValues {
  std::string name;
  int scale = 1;      // Pixels for each latent cell, along each axis. A stage's layers share it.
  float largest = 0;  // In magnitude, and in fp32.
  // Of what it stored in 8 bits: how many values, and how many of them at the top level.
  int64_t quantized = 0;
  int64_t clipped = 0;
};

struct Comparison {
  Extent frame;
  int64_t frames = 0;
  bool overflowed = false;  // The tested decoder did, so the frames from there on are not compared.
  // PSNR is 10 log10(4 / MSE), on frames in [-1, 1].
  double worst_psnr = INFINITY;
  int64_t worst_frame = 0;
  double largest_error = 0;
  std::vector<float> expected, actual;  // That frame, as [height, width, 3]. Empty if none came.
  std::vector<LayerValues> plain_layers, tested_layers;
};

// `plain` is from MakePlainDecoder. With `emulated`, so is `tested`, on the CPU, and whatever it
// stores is rounded to that type.
absl::StatusOr<Comparison> Compare(Decoder& tested, Decoder& plain, const LatentChunk& clip,
                                   std::optional<DType> emulated = std::nullopt);

// The smallest latent that the model takes whose frames cover `frame`.
Extent LatentCovering(const ModelInfo& model, Extent frame);

// As Compare, on `latents` seeded ones of that size.
absl::StatusOr<Comparison> CompareSeeded(Decoder& tested, Decoder& plain, int latents, Extent frame,
                                         std::optional<DType> emulated = std::nullopt);

}  // namespace vaestream

#endif  // VAESTREAM_DECODER_VERIFY_COMPARISON_H_
