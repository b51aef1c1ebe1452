#ifndef VAESTREAM_SERVER_SCHEDULING_SESSION_REQUEST_H_
#define VAESTREAM_SERVER_SCHEDULING_SESSION_REQUEST_H_

#include <cstdint>
#include <string>

#include "decoder/runtime/decoder.h"
#include "server/scheduling/step_costs.h"

namespace vaestream {

// Identifies a session within one scheduler. A later session has a higher id.
using SessionId = uint64_t;

// The limit on a message's bytes alone would let millions of tiny latents queue.
inline constexpr int kMostLatentsInChunk = 4096;

// What a client asks of the scheduler when it opens a session.
struct SessionRequest {
  int model = 0;  // An index into the scheduler's decoders.
  SessionOptions options;
  double frames_per_second = 0;  // To reserve, if any.
  std::string name;              // For logs.
  std::string client;            // Whom Limits::client_sessions counts it against.
  // The most latents that one of its chunks may hold, and one of its clips.
  int chunk_latents = kMostLatentsInChunk;
  int64_t clip_latents = INT64_MAX;

  Workload workload() const { return {model, options.latent, options.one_latent}; }
};

}  // namespace vaestream

#endif  // VAESTREAM_SERVER_SCHEDULING_SESSION_REQUEST_H_
