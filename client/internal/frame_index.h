// Which frames belong to which latent, as decoder.proto's FramePart defines it.
#ifndef VAESTREAM_CLIENT_INTERNAL_FRAME_INDEX_H_
#define VAESTREAM_CLIENT_INTERNAL_FRAME_INDEX_H_

#include <cstdint>

namespace vaestream::client::internal {

// The first of the frames of `latent`. It is also how many frames a clip of so many latents has.
constexpr uint64_t FirstFrameOf(uint64_t latent, uint64_t temporal_stride) {
  return latent == 0 ? 0 : 1 + (latent - 1) * temporal_stride;
}

// The latent that `frame` belongs to.
constexpr uint64_t LatentOf(uint64_t frame, uint64_t temporal_stride) {
  return (frame + temporal_stride - 1) / temporal_stride;
}

}  // namespace vaestream::client::internal

#endif  // VAESTREAM_CLIENT_INTERNAL_FRAME_INDEX_H_
