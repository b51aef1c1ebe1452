#ifndef VAESTREAM_SERVER_GRPC_DECODE_STREAM_H_
#define VAESTREAM_SERVER_GRPC_DECODE_STREAM_H_

#include <span>
#include <string>

#include "grpcpp/support/byte_buffer.h"
#include "grpcpp/support/server_callback.h"
#include "server/metrics.h"
#include "server/protocol/wire.h"
#include "server/scheduling/scheduler.h"

namespace vaestream {

// Messages are raw bytes because gRPC reports one that it cannot parse as a clean half-close.
using RawStream = grpc::ServerBidiReactor<grpc::ByteBuffer, grpc::ByteBuffer>;

// What all streams share. It must outlive their calls.
struct StreamContext {
  std::span<const ServedModel> models;
  const Limits& limits;
  Scheduler& scheduler;
  Metrics& metrics;
};

// Serves one Decode call, or ends it unread if `verdict` is an error. The stream deletes itself.
//
// gRPC resets a stream that it ends while the client may still write, and HAProxy 2.6 then drops
// the status. With `half_close_first`, an error waits a moment for the client to half-close, which
// an Ending asks it to do.
RawStream* StartDecodeStream(const StreamContext& context, std::string peer,
                             const absl::Status& verdict, bool half_close_first);

}  // namespace vaestream

#endif  // VAESTREAM_SERVER_GRPC_DECODE_STREAM_H_
