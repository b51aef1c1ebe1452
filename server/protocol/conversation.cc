#include "server/protocol/conversation.h"

#include <new>
#include <utility>

#include "absl/log/log.h"
#include "absl/random/random.h"
#include "absl/status/status_macros.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace vaestream {

Conversation::Conversation(Service& service, Caller caller, std::function<void()> on_change)
    : service_(service),
      caller_(std::move(caller)),
      name_(absl::StrFormat("%016x", absl::Uniform<uint64_t>(absl::BitGen()))),
      on_change_(std::move(on_change)) {
  const absl::Status verdict = service.security().Authorize(caller_.authorization);
  authorized_ = verdict.ok();
  if (!authorized_) Stop(verdict);
}

Conversation::~Conversation() {
  if (!outcome_) service_.RemoveDrainListener(&on_change_);
}

void Conversation::WatchForDrain() {
  if (!outcome_) service_.AddDrainListener(&on_change_);
}

bool Conversation::wants_input() const {
  return session_ == nullptr ? !outcome_ : session_->Look().wants_input;
}

void Conversation::Receive(const v1::DecodeRequest& request) try {
  if (outcome_) return;
  if (const absl::Status status = Accept(request); !status.ok()) CloseInput(status);
} catch (const std::bad_alloc&) {
  ReceiveTooLarge();
}

void Conversation::ReceiveTooLarge() {
  CloseInput(absl::ResourceExhaustedError(
      "the host has no memory left for this chunk; send fewer latents in each, or try later"));
}

void Conversation::ReceiveMalformed() {
  CloseInput(absl::InvalidArgumentError("the message is not a DecodeRequest"));
}

void Conversation::HalfClose() {
  if (session_ == nullptr) return Stop(absl::InvalidArgumentError("the stream ended before Open"));
  session_->FinishInput();
}

void Conversation::Cancel() { Stop(absl::CancelledError("the client went away")); }

void Conversation::ExpireIfUnopened() {
  if (session_ != nullptr || outcome_) return;
  Stop(
      absl::DeadlineExceededError(absl::StrCat("the stream expired: its client sent no Open for ",
                                               absl::FormatDuration(service_.limits().idle_time))));
}

absl::Status Conversation::Accept(const v1::DecodeRequest& request) {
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
                                           service_.limits().chunk_bytes, request.chunk()));
  session_->PushChunk(next_latent_, std::move(latents));
  next_latent_ += request.chunk().latents();
  return absl::OkStatus();
}

absl::Status Conversation::Open(const v1::Open& open) {
  ASSIGN_OR_RETURN(open_, ReadOpen(service_.models(), open));
  open_.session.name = name_;
  open_.session.client = caller_.client;
  next_latent_ = open_.session.options.first_latent;
  if (open_.format == v1::PIXEL_FORMAT_JPEG) {
    splitter_ = FrameSplitter(open_.frame, open_.jpeg_quality);
  }
  session_ = service_.scheduler().Open(open_.session, on_change_);
  return absl::OkStatus();
}

void Conversation::CloseInput(absl::Status status) {
  if (session_ == nullptr) return Stop(std::move(status));
  session_->CloseInput(std::move(status));
}

void Conversation::Stop(absl::Status status) {
  session_.reset();
  if (outcome_) return;
  outcome_ = std::move(status);
  service_.RemoveDrainListener(&on_change_);
  // A message quotes a client's text only in escaped form, so it is safe to log.
  LOG(INFO) << "Session " << name_
            << (sent_opened_ ? absl::StrCat(" ended after ", sent_frames_, " frames")
                             : absl::StrCat(" refused for ", absl::CHexEscape(caller_.peer)))
            << ": " << outcome_->code() << " " << outcome_->message();
  service_.metrics().Ended(sent_opened_, outcome_->code());
}

const v1::DecodeResponse* Conversation::Next() {
  if (session_ == nullptr && !outcome_ && service_.draining()) {
    Stop(absl::UnavailableError("the server is shutting down"));
  }
  while (session_ != nullptr) {
    const Scheduler::View view = session_->Look();
    const absl::StatusOr<bool> responded = RespondTo(view);
    if (!responded.ok()) {
      Stop(responded.status());
    } else if (*responded) {
      return &response_;
    } else if (view.end) {
      Stop(*view.end);
    } else if (view.output) {
      service_.metrics().Sent(open_.session.model, *view.output);
      session_->Pop();
      progress_ = Progress::kNothing;
    } else if (std::exchange(owes_heartbeat_, false) && sent_opened_) {
      response_.mutable_heartbeat();
      return &response_;
    } else {
      return nullptr;
    }
  }
  end_ = outcome_;
  return nullptr;
}

void Conversation::Poll() {
  if (session_ == nullptr) return;
  const Scheduler::View view = session_->Look();
  // A client that is still owed Draining keeps its session until that is sent.
  if (view.end && view.draining == sent_draining_) Stop(*view.end);
}

absl::StatusOr<bool> Conversation::RespondTo(const Scheduler::View& view) {
  if (!view.opened) return false;
  if (!std::exchange(sent_opened_, true)) {
    LOG(INFO) << "Session " << name_ << " opened for " << absl::CHexEscape(caller_.peer) << ": "
              << model().name << " at " << open_.frame.width << "x" << open_.frame.height
              << " from latent " << open_.session.options.first_wanted_latent << ", reserving "
              << open_.session.frames_per_second << " frames a second";
    service_.metrics().Opened(open_.session);
    *response_.mutable_opened() = WriteOpened(model(), open_);
    return true;
  }
  if (view.draining && !std::exchange(sent_draining_, true)) {
    response_.mutable_draining();
    return true;
  }
  if (!view.output) return false;
  return RespondWith(*view.output);
}

absl::StatusOr<bool> Conversation::RespondWith(const Output& output) {
  if (progress_ == Progress::kAll) return false;
  if (std::exchange(progress_, Progress::kFrames) == Progress::kNothing) {
    splitter_.Start(output.step);
  }
  if (!splitter_.done()) {
    RETURN_IF_ERROR(splitter_.Next(*response_.mutable_frame_part()));
    return true;
  }
  progress_ = Progress::kAll;
  sent_frames_ += output.step.frames;
  if (output.reset) response_.mutable_reset_done();
  if (output.receipt) *response_.mutable_chunk_done() = WriteChunkDone(*output.receipt);
  return output.reset || output.receipt;
}

}  // namespace vaestream
