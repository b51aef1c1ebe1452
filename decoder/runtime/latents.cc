#include "decoder/runtime/latents.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "absl/strings/str_format.h"
#include "formats/array.h"

namespace vaestream {

absl::StatusOr<std::vector<PackedLatent>> PackLatents(const ModelInfo& model, DType precision,
                                                      const LatentChunk& chunk) {
  const int channels = model.latent_channels;
  const std::array<int64_t, 4> shape = {chunk.latents, channels, chunk.extent.height,
                                        chunk.extent.width};
  const int64_t bytes = CheckedBytes(shape, ByteSize(chunk.dtype)).value_or(INT64_MAX);
  if (bytes != chunk.data.size()) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "the chunk has %d bytes, but %d latents of %s in %s need %d", chunk.data.size(),
        chunk.latents, ShapeText(std::span(shape).last(3)), Name(chunk.dtype), bytes));
  }

  const int64_t pixels = chunk.extent.pixels();
  const int pitch = PaddedWidth(channels);
  std::vector<float> plane(pixels);
  std::vector<float> frame(pixels * pitch);
  std::vector<PackedLatent> packed(chunk.latents);
  for (int64_t t = 0; t < chunk.latents; ++t) {
    for (int64_t c = 0; c < channels; ++c) {
      const int64_t index = chunk.channels_first ? c * chunk.latents + t : t * channels + c;
      ToFloats(chunk.dtype, &chunk.data[index * pixels * ByteSize(chunk.dtype)], plane);
      const auto bad = std::ranges::find_if_not(
          plane, [](float value) { return std::abs(value) <= kLargestLatentValue; });
      if (bad != plane.end()) {
        const int64_t at = bad - plane.begin();
        return absl::InvalidArgumentError(absl::StrFormat(
            "latent %d holds %s in channel %d, row %d, column %d; values must be finite and at "
            "most "
            "%g in magnitude, so check the generator",
            chunk.first_latent + t, std::isnan(*bad) ? "NaN" : absl::StrFormat("%g", *bad), c,
            at / chunk.extent.width, at % chunk.extent.width, kLargestLatentValue));
      }
      const float std = model.statistics.std[c];
      const float mean = model.statistics.mean[c];
      for (int64_t i = 0; i < pixels; ++i) {
        frame[i * pitch + c] = chunk.normalized ? plane[i] * std + mean : plane[i];
      }
    }
    packed[t].resize(frame.size() * ByteSize(precision));
    FromFloats(frame, precision, packed[t].data());
  }
  return packed;
}

}  // namespace vaestream
