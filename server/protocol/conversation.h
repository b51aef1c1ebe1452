// The server's side of one Decode call, as decoder.proto describes it, with no transport.
//
// A transport reports what the client does. After each such event, and whenever `on_change` has
// been called, it does this:
//
//   if (a response is still being sent) conversation.Poll();
//   else if (response = conversation.Next()) begin to send it;
//   else if (conversation.end()) finish the call with that status;
//   if (conversation.wants_input()) read a request, unless a read is under way;
//
// No method waits for the device. One thread at a time may use a conversation.
#ifndef VAESTREAM_SERVER_PROTOCOL_CONVERSATION_H_
#define VAESTREAM_SERVER_PROTOCOL_CONVERSATION_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "server/protocol/frame_splitter.h"
#include "server/protocol/wire.h"
#include "server/scheduling/scheduler.h"
#include "server/service.h"
#include "vaestream/v1/decoder.pb.h"

namespace vaestream {

// Who makes a call.
struct Caller {
  std::string peer;           // Names it in logs.
  std::string authorization;  // What it sent as such, or empty.
  std::string client;         // Whom Limits::client_sessions counts its session against.
};

class Conversation {
 public:
  // `on_change` runs on any thread and under the scheduler's lock, so it must only hand the news
  // on. The service must live until end() is set, or the conversation is destroyed.
  Conversation(Service& service, Caller caller, std::function<void()> on_change);
  Conversation(const Conversation&) = delete;
  Conversation& operator=(const Conversation&) = delete;
  ~Conversation();

  // Has a drain end the conversation even if no Open has come. Call it once `on_change` may run.
  void WatchForDrain();

  // If not, the conversation ends without wanting any input.
  bool authorized() const { return authorized_; }

  // Whether to read another request. Holding back is what bounds the memory of queued latents.
  bool wants_input() const;
  // A bad request ends the conversation, after the responses to all earlier ones.
  void Receive(const v1::DecodeRequest& request);
  // The client sent bytes that are not a DecodeRequest.
  void ReceiveMalformed();
  // The client sent a request that the host had no memory to parse.
  void ReceiveTooLarge();
  // The client will send nothing more.
  void HalfClose();
  // The client has gone. Its session is dropped at once, with any responses that it is owed.
  void Cancel();
  // The service's idle time has passed since the call began. Ends it if no Open has come.
  void ExpireIfUnopened();
  // How often to call Beat; zero until an Open has asked for heartbeats.
  absl::Duration heartbeat() const { return open_.heartbeat; }
  void Beat() { owes_heartbeat_ = true; }

  // The next response, or null if there is none for now. It is valid until the next call, and its
  // memory is reused. Call this only once the last response has been sent: that is how the
  // conversation learns that the client has taken a step's frames.
  const v1::DecodeResponse* Next();
  // Frees the session if it has ended, as by expiry. A client that has stopped reading may never
  // let the transport call Next again, and must not hold the device's memory meanwhile.
  void Poll();
  // Whether the session is over, so that only the status is left to send.
  bool stopped() const { return outcome_.has_value(); }
  // Set by Next when nothing more will be sent.
  const std::optional<absl::Status>& end() const { return end_; }

 private:
  // How much of the session's oldest output has been sent.
  enum class Progress : uint8_t { kNothing, kFrames, kAll };

  absl::Status Accept(const v1::DecodeRequest& request);
  absl::Status Open(const v1::Open& open);
  // The conversation ends with `status` once the requests so far have been answered.
  void CloseInput(absl::Status status);
  // Drops the session. Unless an earlier one was given, `status` is the outcome, which is logged
  // and counted at once, since the client may never take it.
  void Stop(absl::Status status);
  // These put a response in `response_`, or return false if all that there is to say is sent.
  absl::StatusOr<bool> RespondTo(const Scheduler::View& view);
  absl::StatusOr<bool> RespondWith(const Output& output);

  const ServedModel& model() const { return service_.models()[open_.session.model]; }

  Service& service_;
  const Caller caller_;
  const std::string name_;  // The session's id in Opened and in logs.
  const std::function<void()> on_change_;
  bool authorized_ = false;

  std::unique_ptr<Scheduler::Handle> session_;  // From a valid Open until Stop.
  OpenRequest open_;
  int64_t next_latent_ = 0;              // At which the next chunk must begin.
  std::optional<absl::Status> outcome_;  // Set by Stop.
  std::optional<absl::Status> end_;

  v1::DecodeResponse response_;
  FrameSplitter splitter_;
  Progress progress_ = Progress::kNothing;
  bool sent_opened_ = false;
  bool sent_draining_ = false;
  bool owes_heartbeat_ = false;
  int64_t sent_frames_ = 0;
};

}  // namespace vaestream

#endif  // VAESTREAM_SERVER_PROTOCOL_CONVERSATION_H_
