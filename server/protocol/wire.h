// Translates between the protocol's messages and the decoder's types, checking what clients send.
#ifndef VAESTREAM_SERVER_PROTOCOL_WIRE_H_
#define VAESTREAM_SERVER_PROTOCOL_WIRE_H_

#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "decoder/runtime/decoder.h"
#include "decoder/runtime/latents.h"
#include "server/scheduling/session_queue.h"
#include "server/scheduling/session_request.h"
#include "server/service.h"
#include "vaestream/v1/decoder.pb.h"

namespace vaestream {

v1::Model Describe(const ServedModel& served);

// A valid Open.
struct OpenRequest {
  SessionRequest session;
  Extent frame;
  bool normalized = false;
  v1::PixelFormat format = v1::PIXEL_FORMAT_RGB8;  // For JPEG, the session decodes to RGB8.
  int jpeg_quality = 0;
  absl::Duration heartbeat;  // Zero for none.
};

absl::StatusOr<OpenRequest> ReadOpen(std::span<const ServedModel> models, const v1::Open& open);

v1::Opened WriteOpened(const ServedModel& model, const OpenRequest& request);

v1::ChunkDone WriteChunkDone(const ChunkReceipt& receipt);

// `next_latent` is the index at which the chunk must begin.
absl::StatusOr<std::vector<PackedLatent>> ReadChunk(const ServedModel& model,
                                                    const OpenRequest& request, int64_t next_latent,
                                                    size_t most_bytes, const v1::Chunk& chunk);

}  // namespace vaestream

#endif  // VAESTREAM_SERVER_PROTOCOL_WIRE_H_
