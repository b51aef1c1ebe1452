#ifndef VAESTREAM_SERVER_GRPC_DECODE_STREAM_H_
#define VAESTREAM_SERVER_GRPC_DECODE_STREAM_H_

#include <string>

#include "absl/status/status.h"
#include "grpcpp/server_context.h"
#include "grpcpp/support/byte_buffer.h"
#include "grpcpp/support/server_callback.h"
#include "server/protocol/conversation.h"
#include "server/service.h"

namespace vaestream {

// Messages are raw bytes because gRPC reports one that it cannot parse as a clean half-close.
using RawStream = grpc::ServerBidiReactor<grpc::ByteBuffer, grpc::ByteBuffer>;

// Serves one Decode call, by moving messages between it and a Conversation. The service must
// outlive the call. The stream deletes itself.
RawStream* StartDecodeStream(Service& service, grpc::CallbackServerContext& call, Caller caller);

inline grpc::Status ToGrpcStatus(const absl::Status& status) {
  return {static_cast<grpc::StatusCode>(status.code()), std::string(status.message())};
}

}  // namespace vaestream

#endif  // VAESTREAM_SERVER_GRPC_DECODE_STREAM_H_
