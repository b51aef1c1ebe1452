// A workaround for HAProxy 2.6, which can lose the status of a call.
//
// When a server finishes a call whose client may still write, gRPC resets the HTTP/2 stream after
// the status, and HAProxy then drops the status. So a balancer of that kind adds the metadata
// `vaestream-half-close-first`. Such a call is not finished at once: the server sends an Ending,
// which asks the client to half-close, and holds the status back until it has, or for 2 s.
#ifndef VAESTREAM_SERVER_GRPC_HALF_CLOSE_WAIT_H_
#define VAESTREAM_SERVER_GRPC_HALF_CLOSE_WAIT_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <utility>

#include "absl/time/time.h"
#include "grpcpp/server_context.h"
#include "server/grpc/timer.h"
#include "vaestream/v1/decoder.pb.h"

namespace vaestream {

// Not thread-safe.
class HalfCloseWait {
 public:
  HalfCloseWait(const grpc::CallbackServerContext& call, std::shared_ptr<EventEngine> engine)
      : state_(call.client_metadata().contains("vaestream-half-close-first") ? State::kNeeded
                                                                             : State::kOver),
        timer_(std::move(engine)) {}

  // For when the call's status is known. If a wait must begin, returns the response to send, and
  // will call `on_timeout` on another thread when the wait has lasted long enough.
  std::optional<v1::DecodeResponse> Begin(std::function<void()> on_timeout) {
    if (state_ != State::kNeeded) return std::nullopt;
    state_ = State::kWaiting;
    timer_.Start(absl::Seconds(2), std::move(on_timeout));
    v1::DecodeResponse response;
    response.mutable_ending();
    return response;
  }

  // The client has half-closed or gone, or the wait has timed out. May come before Begin.
  void Release() {
    state_ = State::kOver;
    timer_.Cancel();
  }

  // While this holds, the call must not finish, and must keep reading so as to see the half-close.
  bool waiting() const { return state_ == State::kWaiting; }

 private:
  enum class State : uint8_t { kNeeded, kWaiting, kOver };

  State state_;
  Timer timer_;
};

}  // namespace vaestream

#endif  // VAESTREAM_SERVER_GRPC_HALF_CLOSE_WAIT_H_
