#include "server/grpc/decode_stream.h"

#include <cstdint>
#include <functional>
#include <memory>
#include <new>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "grpcpp/impl/proto_utils.h"
#include "server/grpc/half_close_wait.h"
#include "server/grpc/timer.h"
#include "server/protocol/conversation.h"

namespace vaestream {
namespace {

// How long a call whose session is over may wait for its client to take the last response.
constexpr absl::Duration kLastWriteTime = absl::Minutes(1);

enum StreamEvent : uint16_t {
  kReceived = 1,
  kHalfClosed = 2,
  kWritten = 4,
  kCancelled = 8,
  kConversationChanged = 16,
  kOpenTimedOut = 32,
  kHalfCloseTimedOut = 64,
  kBeat = 128,
  kLastWriteTimedOut = 256
};

// Collects events, as a mask, from many threads, and lets one thread at a time handle them. No
// thread waits for another: one that finds a handler at work leaves its event for that handler.
class Mailbox {
 public:
  // True if the caller has become the handler, and must call Take until that returns 0.
  bool Post(int events) {
    const absl::MutexLock lock(mutex_);
    pending_ |= events;
    return !std::exchange(has_handler_, true);
  }

  int Take() {
    const absl::MutexLock lock(mutex_);
    has_handler_ = pending_ != 0;
    return std::exchange(pending_, 0);
  }

 private:
  absl::Mutex mutex_;
  int pending_ ABSL_GUARDED_BY(mutex_) = 0;
  bool has_handler_ ABSL_GUARDED_BY(mutex_) = false;
};

// At most one read and one write are outstanding. Only the mailbox's handler touches the other
// members, so they need no lock, and none is held while gRPC or the conversation is called.
class DecodeStream final : public RawStream, public std::enable_shared_from_this<DecodeStream> {
 public:
  DecodeStream(Service& service, grpc::CallbackServerContext& call, Caller caller)
      : call_(call),
        half_close_wait_(call, engine_),
        // Frames are encoded, copied and sent on gRPC's threads, never on the scheduler's.
        conversation_(service, std::move(caller),
                      [this] { engine_->Run(Poster(kConversationChanged)); }) {}

  void Start(absl::Duration open_timeout) {
    self_ = shared_from_this();
    mailbox_.Post(kConversationChanged);  // Nothing else can post yet, so this is the handler.
    conversation_.WatchForDrain();
    timer_.Start(open_timeout, Poster(kOpenTimedOut));
    HandleEvents();
  }

  void OnReadDone(bool ok) override { Post(ok ? kReceived : kHalfClosed); }
  void OnWriteDone(bool ok) override { Post(ok ? kWritten : kWritten | kCancelled); }
  void OnCancel() override { Post(kCancelled); }
  void OnDone() override { self_.reset(); }

 private:
  // A callback that may outlive the stream.
  std::function<void()> Poster(StreamEvent event) {
    return [stream = weak_from_this(), event] {
      if (const auto alive = stream.lock()) alive->Post(event);
    };
  }

  void Post(int events) {
    const std::shared_ptr<DecodeStream> keep_alive = shared_from_this();
    if (mailbox_.Post(events)) HandleEvents();
  }

  void HandleEvents() {
    while (const int events = mailbox_.Take()) {
      if (finished_) continue;
      Report(events);
      WriteOrFinish();
      if (finished_) continue;
      ReadIfWanted();
      StartTimers();
    }
  }

  void Report(int events) {
    const auto any = [events](int mask) { return (events & mask) != 0; };
    if (any(kWritten)) writing_ = false;
    if (any(kReceived | kHalfClosed)) reading_ = false;
    if (any(kHalfClosed | kCancelled | kHalfCloseTimedOut)) half_close_wait_.Release();
    if (any(kLastWriteTimedOut)) call_.TryCancel();
    if (conversation_.end()) return;
    if (any(kBeat)) {
      beating_ = false;
      conversation_.Beat();
    }
    if (any(kCancelled)) conversation_.Cancel();
    if (any(kReceived)) Receive();
    if (any(kHalfClosed)) conversation_.HalfClose();
    if (any(kOpenTimedOut)) conversation_.ExpireIfUnopened();
  }

  void Receive() try {
    if (conversation_.stopped()) return incoming_.Clear();
    v1::DecodeRequest request;
    if (grpc::SerializationTraits<v1::DecodeRequest>::Deserialize(&incoming_, &request).ok()) {
      conversation_.Receive(request);
    } else {
      conversation_.ReceiveMalformed();
    }
  } catch (const std::bad_alloc&) {
    incoming_.Clear();
    conversation_.ReceiveTooLarge();
  }

  void StartTimers() {
    if (conversation_.stopped()) {
      // A client that has stopped reading would otherwise hold gRPC's buffers for good.
      if (!std::exchange(closing_, true)) timer_.Start(kLastWriteTime, Poster(kLastWriteTimedOut));
    } else if (conversation_.heartbeat() > absl::ZeroDuration() && !std::exchange(beating_, true)) {
      timer_.Start(conversation_.heartbeat(), Poster(kBeat));
    }
  }

  void WriteOrFinish() {
    if (writing_) return conversation_.Poll();
    if (const v1::DecodeResponse* response = conversation_.Next()) return Write(*response);
    if (!conversation_.end()) return;
    if (const auto ending = half_close_wait_.Begin(Poster(kHalfCloseTimedOut))) {
      return Write(*ending);
    }
    if (half_close_wait_.waiting()) return;
    timer_.Cancel();
    finished_ = true;
    Finish(ToGrpcStatus(*conversation_.end()));
  }

  void Write(const v1::DecodeResponse& response) {
    bool own = false;
    outgoing_.Clear();
    if (!grpc::SerializationTraits<v1::DecodeResponse>::Serialize(response, &outgoing_, &own)
             .ok()) {
      mailbox_.Post(kCancelled);
      return;
    }
    writing_ = true;
    StartWrite(&outgoing_);
  }

  void ReadIfWanted() {
    // A client without the token must not make the server buffer even one message.
    if (reading_ || !conversation_.authorized()) return;
    if (!conversation_.wants_input() && !half_close_wait_.waiting()) return;
    reading_ = true;
    StartRead(&incoming_);
  }

  const std::shared_ptr<EventEngine> engine_ =
      grpc_event_engine::experimental::GetDefaultEventEngine();
  std::shared_ptr<DecodeStream> self_;  // gRPC's hold, until OnDone.
  Mailbox mailbox_;
  grpc::CallbackServerContext& call_;  // Valid until the call is finished.
  Timer timer_{engine_};  // For the Open, then for each heartbeat, and then for the last write.
  HalfCloseWait half_close_wait_;
  Conversation conversation_;
  grpc::ByteBuffer incoming_, outgoing_;
  bool reading_ = false;
  bool writing_ = false;
  bool beating_ = false;  // The timer runs for a heartbeat.
  bool closing_ = false;  // It runs for the last write.
  bool finished_ = false;
};

}  // namespace

RawStream* StartDecodeStream(Service& service, grpc::CallbackServerContext& call, Caller caller) {
  const auto stream = std::make_shared<DecodeStream>(service, call, std::move(caller));
  stream->Start(service.limits().idle_time);
  return stream.get();
}

}  // namespace vaestream
