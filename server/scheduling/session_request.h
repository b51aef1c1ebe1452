#ifndef VAESTREAM_SERVER_SCHEDULING_SESSION_REQUEST_H_
#define VAESTREAM_SERVER_SCHEDULING_SESSION_REQUEST_H_

#include <cstdint>
#include <string>

#include "decoder/runtime/decoder.h"
#include "server/scheduling/step_costs.h"

namespace vaestream {

// Identifies a session within one scheduler. A later session has a higher id.
using SessionId = uint64_t;

// What a client asks of the scheduler when it opens a session.
struct SessionRequest {
  int model = 0;  // An index into the scheduler's decoders.
  SessionOptions options;
  double frames_per_second = 0;  // To reserve, if any.
  std::string name;              // For logs.

  Workload workload() const { return {model, options.latent}; }
};

}  // namespace vaestream

#endif  // VAESTREAM_SERVER_SCHEDULING_SESSION_REQUEST_H_
