#include "server/grpc/decode_stream.h"

#include <algorithm>
#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "absl/log/log.h"
#include "absl/random/random.h"
#include "absl/status/status_macros.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_format.h"
#include "grpc/event_engine/event_engine.h"
#include "grpcpp/impl/proto_utils.h"
#include "server/protocol/jpeg.h"

namespace vaestream {
namespace {

using grpc_event_engine::experimental::EventEngine;

constexpr size_t kPartBytes = size_t{1} << 20;
constexpr absl::Duration kLongestTimer = absl::Hours(24);
constexpr std::chrono::seconds kHalfCloseTime{2};

// At most one read and one write are outstanding. A write is cut from the session's buffers only
// when the last has finished, so a reader that stalls holds those buffers and at most one JPEG.
class DecodeStream final : public RawStream, public std::enable_shared_from_this<DecodeStream> {
 public:
  DecodeStream(const StreamContext& context, std::string peer, bool half_close_first)
      : context_(context),
        peer_(std::move(peer)),
        half_close_first_(half_close_first),
        id_(absl::StrFormat("%016x", absl::Uniform<uint64_t>(absl::BitGen()))) {}

  void Start(const absl::Status& verdict) {
    self_ = shared_from_this();
    if (verdict.ok()) {
      timer_ = threads_->RunAfter(
          absl::ToChronoNanoseconds(std::min(context_.limits.idle_time, kLongestTimer)),
          Signaller(kOpenOverdue));
      StartRead(&received_);
    } else {
      End(verdict);  // `reading_` stays set, so nothing of a stranger's is ever read.
    }
    Signal(0, /*starting=*/true);
  }

  void OnReadDone(bool ok) override { Signal(ok ? kReceived : kHalfClosed); }
  void OnWriteDone(bool ok) override { Signal(ok ? kWritten : kWritten | kCancelled); }
  void OnCancel() override { Signal(kCancelled); }
  void OnDone() override { self_.reset(); }

 private:
  enum Events : uint8_t {
    kReceived = 1,
    kHalfClosed = 2,
    kWritten = 4,
    kCancelled = 8,
    kSessionChanged = 16,
    kOpenOverdue = 32,
    kHalfCloseOverdue = 64
  };

  // A callback that may outlive the stream.
  std::function<void()> Signaller(Events event) {
    return [stream = weak_from_this(), event] {
      if (const auto alive = stream.lock()) alive->Signal(event);
    };
  }

  // Events come from many threads. Whichever finds nobody at work handles them all, so the rest of
  // this class needs no lock, and holds none when it calls gRPC.
  void Signal(int events, bool starting = false) {
    const std::shared_ptr<DecodeStream> keep_alive = shared_from_this();
    const absl::MutexLock lock(mutex_);
    pending_ |= events;
    if (std::exchange(working_, true) && !starting) return;
    while (pending_ != 0) {
      events = std::exchange(pending_, 0);
      mutex_.unlock();
      if (!finished_) Advance(events);
      mutex_.lock();
    }
    working_ = false;
  }

  void Advance(int events) {
    if ((events & kWritten) != 0) writing_ = false;
    if ((events & kCancelled) != 0) cancelled_ = true;
    if ((events & (kReceived | kHalfClosed)) != 0) reading_ = false;
    if ((events & (kHalfClosed | kHalfCloseOverdue)) != 0) half_close_first_ = false;
    if (ending_) return FinishWhenReady();
    if (cancelled_ && !cut_off_) cut_off_ = absl::CancelledError("the client went away");
    if (cut_off_) {
      session_.reset();
      if (!writing_) End(*cut_off_);
      return;
    }
    if ((events & (kReceived | kHalfClosed)) != 0) {
      const bool received = (events & kReceived) != 0;
      const absl::Status status = received ? Receive() : absl::OkStatus();
      if (session_ == nullptr) {
        return End(received ? status : absl::InvalidArgumentError("the stream ended before Open"));
      }
      if (!received || !status.ok()) session_->CloseInput(status);
    }
    if (session_ == nullptr) {
      return End(absl::DeadlineExceededError(
          absl::StrCat("the stream expired: its client sent no Open for ",
                       absl::FormatDuration(context_.limits.idle_time))));
    }
    while (true) {
      const Scheduler::View view = session_->Look();
      if (view.wants_input && !std::exchange(reading_, true)) StartRead(&received_);
      if (writing_ && view.end && view.draining == sent_draining_) {
        // The write may never finish, so the session's memory cannot wait for it.
        cut_off_ = *view.end;
        return session_.reset();
      }
      if (writing_) return;
      if (const absl::Status status = TakeFrame(view); !status.ok()) return End(status);
      if (WriteNext(view)) return;
      if (view.end) return End(*view.end);
      if (!view.output) return;
      context_.metrics.Sent(open_.session.model, *view.output);
      session_->Pop();
      sent_frames_ = 0;
      sent_acknowledgement_ = false;
    }
  }

  absl::Status Receive() {
    v1::DecodeRequest request;
    if (!grpc::SerializationTraits<v1::DecodeRequest>::Deserialize(&received_, &request).ok()) {
      return absl::InvalidArgumentError("the message is not a DecodeRequest");
    }
    if (request.has_open() != (session_ == nullptr)) {
      return absl::InvalidArgumentError("a stream must begin with Open, and send it only once");
    }
    if (request.has_open()) return Open(request.open());
    if (request.has_reset()) {
      next_latent_ = 0;
      session_->PushReset();
      return absl::OkStatus();
    }
    if (!request.has_chunk()) {
      return absl::InvalidArgumentError("the request is empty, or of a kind that is unknown here");
    }
    ASSIGN_OR_RETURN(auto latents, ReadChunk(model(), open_, next_latent_,
                                             context_.limits.chunk_bytes, request.chunk()));
    session_->PushChunk(next_latent_, std::move(latents));
    next_latent_ += request.chunk().latents();
    return absl::OkStatus();
  }

  absl::Status Open(const v1::Open& open) {
    ASSIGN_OR_RETURN(open_, ReadOpen(context_.models, open));
    open_.session.id = id_;
    next_latent_ = open_.session.options.first_latent;
    opened_ = WriteOpened(model(), open_);
    // Frames are encoded, copied and sent on gRPC's threads, never on the scheduler's.
    session_ = context_.scheduler.Open(
        open_.session,
        [threads = threads_, signal = Signaller(kSessionChanged)] { threads->Run(signal); });
    return absl::OkStatus();
  }

  // Points `frame_` at the next frame to send, if there is one and the last is sent.
  absl::Status TakeFrame(const Scheduler::View& view) {
    if (!frame_.empty() || !view.output || sent_frames_ == view.output->step.frames) {
      return absl::OkStatus();
    }
    const StepResult& step = view.output->step;
    const size_t bytes = step.pixels.size() / step.frames;
    frame_ = step.pixels.substr(sent_frames_ * bytes, bytes);
    if (open_.format == v1::PIXEL_FORMAT_JPEG) {
      const Extent size = {static_cast<int>(opened_.frame_height()),
                           static_cast<int>(opened_.frame_width())};
      ASSIGN_OR_RETURN(jpeg_, EncodeJpeg(frame_, size, open_.jpeg_quality));
      frame_ = jpeg_;
    }
    return absl::OkStatus();
  }

  // False if nothing is left to say about `view`.
  bool WriteNext(const Scheduler::View& view) {
    if (!view.opened) return false;
    if (!std::exchange(sent_opened_, true)) {
      LOG(INFO) << "Session " << id_ << " opened for " << absl::CHexEscape(peer_) << ": "
                << model().name << " at " << opened_.frame_width() << "x" << opened_.frame_height()
                << " from latent " << open_.session.options.first_wanted_latent << ", reserving "
                << open_.session.frames_per_second << " frames a second";
      context_.metrics.Opened(open_.session);
      *response_.mutable_opened() = opened_;
    } else if (view.draining && !std::exchange(sent_draining_, true)) {
      response_.mutable_draining();
    } else if (!view.output || !FillResponse(*view.output)) {
      return false;
    }
    WriteResponse();
    return true;
  }

  void WriteResponse() {
    bool own = false;
    outgoing_.Clear();
    cancelled_ =
        !grpc::SerializationTraits<v1::DecodeResponse>::Serialize(response_, &outgoing_, &own).ok();
    writing_ = true;
    StartWrite(&outgoing_);
  }

  bool FillResponse(const Output& output) {
    if (!frame_.empty()) {
      v1::FramePart& part = *response_.mutable_frame_part();
      part.set_frame(output.step.first_frame + sent_frames_);
      part.set_frame_bytes(frame_.size());
      part.set_offset(sent_bytes_);
      part.set_data(frame_.substr(sent_bytes_, kPartBytes));
      sent_bytes_ += part.data().size();
      if (sent_bytes_ == frame_.size()) {
        ++sent_frames_;
        sent_bytes_ = 0;
        frame_ = {};
      }
      return true;
    }
    if (std::exchange(sent_acknowledgement_, true)) return false;
    frames_ += output.step.frames;
    if (output.reset) response_.mutable_reset_done();
    if (output.receipt) {
      v1::ChunkDone& done = *response_.mutable_chunk_done();
      done.set_first_latent(output.receipt->first_latent);
      done.set_latents(output.receipt->latents);
      done.set_queue_ms(absl::ToDoubleMilliseconds(output.receipt->queued));
      done.set_decode_ms(output.receipt->decode_ms);
    }
    return output.reset || output.receipt;
  }

  void End(const absl::Status& status) {
    // A message quotes a client's text only in escaped form, so it is safe to log.
    LOG(INFO) << "Session " << id_
              << (sent_opened_ ? absl::StrCat(" ended after ", frames_, " frames")
                               : absl::StrCat(" refused for ", absl::CHexEscape(peer_)))
              << ": " << status.code() << " " << status.message();
    context_.metrics.Ended(sent_opened_, status.code());
    session_.reset();
    ending_ = status;
    if (half_close_first_ && !cancelled_) {
      if (timer_) threads_->Cancel(*timer_);
      timer_ = threads_->RunAfter(kHalfCloseTime, Signaller(kHalfCloseOverdue));
      response_.mutable_ending();
      WriteResponse();
    }
    FinishWhenReady();
  }

  void FinishWhenReady() {
    if (half_close_first_ && !cancelled_) {
      // Whatever stands before the half-close is dropped.
      if (!std::exchange(reading_, true)) StartRead(&received_);
      return;
    }
    if (writing_) return;
    if (timer_) threads_->Cancel(*timer_);
    finished_ = true;
    Finish({static_cast<grpc::StatusCode>(ending_->code()), std::string(ending_->message())});
  }

  const ServedModel& model() const { return context_.models[open_.session.model]; }

  const StreamContext context_;
  const std::shared_ptr<EventEngine> threads_ =
      grpc_event_engine::experimental::GetDefaultEventEngine();
  const std::string peer_;
  bool half_close_first_;  // Until that has come, or is overdue.
  const std::string id_;
  std::shared_ptr<DecodeStream> self_;  // gRPC's hold, until OnDone.

  absl::Mutex mutex_;
  int pending_ ABSL_GUARDED_BY(mutex_) = 0;
  bool working_ ABSL_GUARDED_BY(mutex_) = true;  // Start is at work first.

  std::unique_ptr<Scheduler::Handle> session_;
  OpenRequest open_;
  v1::Opened opened_;
  int64_t next_latent_ = 0;
  int64_t frames_ = 0;
  std::optional<EventEngine::TaskHandle> timer_;
  bool cancelled_ = false;
  std::optional<absl::Status> cut_off_;  // How the stream ends once its write does.
  std::optional<absl::Status> ending_;   // Set by End.
  bool finished_ = false;

  grpc::ByteBuffer received_;
  bool reading_ = true;

  v1::DecodeResponse response_;
  grpc::ByteBuffer outgoing_;
  bool writing_ = false;
  bool sent_opened_ = false;
  bool sent_draining_ = false;
  // Of the output at the front.
  int sent_frames_ = 0;
  std::string_view frame_;  // The one being sent, in the session's buffers or in `jpeg_`.
  std::string jpeg_;
  size_t sent_bytes_ = 0;  // Of `frame_`.
  bool sent_acknowledgement_ = false;
};

}  // namespace

RawStream* StartDecodeStream(const StreamContext& context, std::string peer,
                             const absl::Status& verdict, bool half_close_first) {
  const auto stream = std::make_shared<DecodeStream>(context, std::move(peer), half_close_first);
  stream->Start(verdict);
  return stream.get();
}

}  // namespace vaestream
