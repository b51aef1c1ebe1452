// One stream to one server: latents go in, whole frames come out. For a stream that outlives its
// server, see resuming_session.h.
//
//   ASSIGN_OR_RETURN(auto session, Session::Open(Connect(address), open, {.on_frame = Show}));
//   for (std::string_view chunk : chunks) {
//     RETURN_IF_ERROR(session->Send(v1::DATA_TYPE_BFLOAT16, v1::LAYOUT_TCHW, chunk));
//   }
//   return session->Finish();
//
// The server's errors keep their code and message; decoder.proto lists them.
#ifndef VAESTREAM_CLIENT_SESSION_H_
#define VAESTREAM_CLIENT_SESSION_H_

#include <atomic>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <thread>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"
#include "client/connection.h"
#include "grpcpp/channel.h"
#include "grpcpp/client_context.h"
#include "grpcpp/support/sync_stream.h"
#include "vaestream/v1/decoder.pb.h"

namespace vaestream::client {

// How many latents of the shape in `open` a chunk holds. INVALID_ARGUMENT unless `data` is one or
// more whole latents, and small enough for a message.
absl::StatusOr<uint32_t> CountLatents(const v1::Open& open, v1::DataType dtype,
                                      std::string_view data);

struct Frame {
  uint64_t index;         // Within the clip.
  std::string_view data;  // One whole frame in Opened.format, valid until the callback returns.
};

// All are optional. They run in the order of the stream on the session's reader thread, and a slow
// one slows the server. They may call Cancel, but must not otherwise use or destroy the session.
struct Callbacks {
  // An error cancels the stream, and is what Finish returns.
  std::function<absl::Status(const Frame&)> on_frame;
  // If the model's frames lag (Model.lookahead_latents), some of the chunk's come after this.
  std::function<void(const v1::ChunkDone&)> on_chunk_done;
  // The old clip's frames have all come, and later ones belong to the new clip.
  std::function<void()> on_reset_done;
  // The stream is over, for whatever reason, and Finish will not wait. It is the last to run.
  std::function<void()> on_end;
};

// How many heartbeats in a row a server may miss before it is taken for frozen.
inline constexpr int kMissedHeartbeats = 4;

// One Decode stream. Send, Reset and Finish are for one thread at a time; Cancel is for any.
class Session {
 public:
  // Waits for the server to accept or refuse `open`; DEADLINE_EXCEEDED after 30 s. Meanwhile it
  // polls `interrupt`, if there is one, and gives up with the first error from that.
  //
  // A balancer (deploy/haproxy) passes over the replicas named in `tried`, which gains the name of
  // the one that answers.
  //
  // If `open` asks for heartbeats and the server agrees, the stream ends with UNAVAILABLE once the
  // server has missed kMissedHeartbeats.
  static absl::StatusOr<std::unique_ptr<Session>> Open(
      const std::shared_ptr<grpc::Channel>& channel, const v1::Open& open, Callbacks callbacks,
      const std::function<absl::Status()>& interrupt = nullptr,
      std::set<std::string>* tried = nullptr);

  // Cancels, and waits for a callback that is running.
  ~Session();

  const v1::Opened& opened() const { return opened_; }
  // A balancer's name for the server, or empty.
  const std::string& replica() const { return replica_; }
  // Whether the stream was given up for want of heartbeats.
  bool fell_silent() const { return fell_silent_; }

  // Sends the next latents as one chunk, blocking while the server has no room for them.
  //
  // INVALID_ARGUMENT, with the session unharmed, unless `data` is one or more whole latents. Once
  // the stream is dead, delivers the frames that had arrived and returns what Finish would.
  absl::Status Send(v1::DataType dtype, v1::Layout layout, std::string_view data);

  // Ends the clip after the latents sent so far, which flushes any frames that lag, and starts a
  // new one. Frame indices begin again at 0.
  absl::Status Reset();

  // Half-closes, which flushes any frames that lag, waits until every frame is delivered, and
  // returns the stream's final status: OK only if each chunk was acknowledged and the clip is
  // whole, INTERNAL if the server broke the protocol. No callback runs afterwards. Calling it again
  // gives the same result.
  absl::Status Finish();

  // Abandons the stream without waiting: blocked and later calls return CANCELLED, unless it had
  // ended or failed already.
  void Cancel();

 private:
  // What the server has yet to acknowledge: a chunk, or a Reset if `latents` is 0.
  struct Pending {
    uint64_t first_latent = 0;
    uint32_t latents = 0;
    bool operator==(const Pending&) const = default;
  };

  Session(const v1::Open& open, Callbacks callbacks);

  absl::Status Write(const v1::DecodeRequest& request, Pending pending);
  void HalfClose();
  void Fail(const absl::Status& status);
  absl::Status Conclude();
  // Call it where a clip ends, on the reader thread or once that is joined.
  absl::Status CheckClipIsWhole() const;

  // Runs on the watcher thread.
  void Watch();

  // These run on the reader thread.
  void Read();
  absl::Status Handle(const v1::DecodeResponse& response);
  absl::Status Assemble(const v1::FramePart& part);
  absl::Status Acknowledge(Pending done);

  const Callbacks callbacks_;
  const v1::Open open_;
  grpc::ClientContext context_;
  std::unique_ptr<grpc::ClientReaderWriter<v1::DecodeRequest, v1::DecodeResponse>> stream_;
  std::thread reader_;
  std::thread watcher_;  // Only if the server sends heartbeats.
  std::atomic<bool> fell_silent_ = false;

  // The caller's.
  uint64_t next_latent_;
  std::optional<absl::Status> result_;

  // The reader's, until `answered_` for the first three and until it is joined for the others.
  std::string replica_;  // A balancer's name for it.
  v1::Opened opened_;
  bool is_open_ = false;
  std::optional<uint64_t> next_frame_;  // Unset at first if the session starts in mid-clip.
  std::string frame_;                   // The parts so far.
  uint64_t acknowledged_latents_ = 0;   // Counted from the start of the clip.

  absl::Notification answered_;  // Opened has come, or never will.
  absl::Mutex write_mutex_;      // The reader may half-close.
  bool half_closed_ ABSL_GUARDED_BY(write_mutex_) = false;
  absl::Mutex mutex_;
  std::deque<Pending> pending_ ABSL_GUARDED_BY(mutex_);
  bool ended_ ABSL_GUARDED_BY(mutex_) = false;
  // Heartbeats missed during the present read. Unset between reads, when the delay is this side's.
  std::optional<int> missed_beats_ ABSL_GUARDED_BY(mutex_);
  absl::Status failure_ ABSL_GUARDED_BY(mutex_);  // Why this side cancelled.
};

}  // namespace vaestream::client

#endif  // VAESTREAM_CLIENT_SESSION_H_
