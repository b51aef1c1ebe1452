#include "client/resuming_session.h"

#include <algorithm>
#include <set>
#include <utility>
#include <vector>

#include "absl/log/log.h"
#include "absl/random/random.h"
#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/time/clock.h"

namespace vaestream::client {
namespace {

constexpr absl::Duration kFirstBackoff = absl::Milliseconds(50);
constexpr absl::Duration kLongestBackoff = absl::Seconds(2);
// A stream with nothing to do counts as progress once it has lasted this long.
constexpr absl::Duration kSteadyTime = absl::Seconds(1);
// The window's bytes alone would not bound Resets.
constexpr size_t kWindowMessages = 4096;
// How often one address is asked in one round, if it is a balancer's.
constexpr size_t kMostReplicasBehind = 64;
constexpr int kMostCutOpens = 2;

// gRPC gives an HTTP status, or the reset of an HTTP/2 stream, only in the text of its message.
bool WasReset(const absl::Status& status) {
  return absl::StrContains(status.message(), "RST_STREAM");
}

// Whether the server or the way to it failed, rather than the request. gRPC reports a stream that
// a proxy or a stopping server cut as any of these.
bool IsBreak(const absl::Status& status) {
  return absl::IsUnavailable(status) || absl::IsInternal(status) || absl::IsUnknown(status) ||
         absl::IsCancelled(status) || WasReset(status);
}

// Whether a balancer lost its replica before that could answer, as when it dies, freezes or begins
// to drain.
bool IsCutByBalancer(const absl::Status& status) {
  return absl::IsCancelled(status) || absl::IsDeadlineExceeded(status) || WasReset(status) ||
         absl::StrContains(status.message(), "status: 502");
}

v1::Open WithHeartbeats(v1::Open open, const ResumeOptions& options) {
  // A session that cannot resume gains nothing by leaving a replica that may yet recover.
  if (open.heartbeat_ms() > 0 || options.resume_time <= absl::ZeroDuration()) return open;
  const absl::Duration interval = std::min(options.stall_time / kMissedHeartbeats, absl::Hours(1));
  open.set_heartbeat_ms(std::max<int64_t>(absl::ToInt64Milliseconds(interval), 0));
  return open;
}

absl::Status From(const std::string& address, const absl::Status& status) {
  if (absl::IsInvalidArgument(status)) return status;  // Any server would have said so.
  return {status.code(), absl::StrCat("server ", address, ": ", status.message())};
}

absl::Status Summarize(std::string_view prefix,
                       const std::map<std::string, absl::Status>& reasons) {
  absl::StatusCode code = absl::StatusCode::kUnavailable;
  std::vector<std::string> texts;
  for (const auto& [address, reason] : reasons) {
    if (absl::IsFailedPrecondition(reason) ||
        (absl::IsResourceExhausted(reason) && code == absl::StatusCode::kUnavailable)) {
      code = reason.code();
    }
    texts.push_back(absl::StrCat("server ", address, ": ", reason.message()));
  }
  return {code, absl::StrCat(prefix, absl::StrJoin(texts, "; "))};
}

}  // namespace

ResumingSession::ResumingSession(std::shared_ptr<Replicas> replicas, v1::Open open,
                                 Callbacks callbacks, ResumeOptions options)
    : replicas_(std::move(replicas)),
      open_(WithHeartbeats(std::move(open), options)),
      callbacks_(std::move(callbacks)),
      options_(std::move(options)) {}

absl::StatusOr<std::unique_ptr<ResumingSession>> ResumingSession::Open(
    std::shared_ptr<Replicas> replicas, const v1::Open& open, Callbacks callbacks,
    ResumeOptions options, const std::function<absl::Status()>& interrupt) {
  std::unique_ptr<ResumingSession> session(
      new ResumingSession(std::move(replicas), open, std::move(callbacks), std::move(options)));
  RETURN_IF_ERROR(session->Attach([&] { return interrupt ? interrupt() : absl::OkStatus(); }));
  if (session->address().empty()) return Summarize("", session->refusals_);
  session->driver_ = std::thread([self = session.get()] {
    const absl::Status status = self->Drive();
    if (self->callbacks_.on_end) self->callbacks_.on_end();
    const absl::MutexLock lock(self->mutex_);
    self->result_ = status;
  });
  return session;
}

ResumingSession::~ResumingSession() {
  Cancel();
  if (driver_.joinable()) driver_.join();
}

std::string ResumingSession::address() const {
  const absl::MutexLock lock(mutex_);
  return address_;
}

absl::Status ResumingSession::Send(v1::DataType dtype, v1::Layout layout, std::string_view data) {
  ASSIGN_OR_RETURN(const uint32_t latents, CountLatents(open_, dtype, data));
  return Append({latents, dtype, layout, std::string(data)});
}

absl::Status ResumingSession::Reset() { return Append({}); }

absl::Status ResumingSession::Finish() {
  const absl::MutexLock lock(mutex_);
  CountIdlingAsProgress();
  finishing_ = true;
  const auto ended = [&]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) { return result_.has_value(); };
  mutex_.Await(absl::Condition(&ended));
  return *result_;
}

void ResumingSession::Cancel() { Fail(absl::CancelledError("the session was cancelled")); }

absl::Status ResumingSession::Append(Journal::Entry entry) {
  const auto ready = [&]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    const size_t messages = journal_->unacknowledged();
    const size_t bytes = journal_->unacknowledged_bytes() + entry.data.size();
    const bool room =
        messages == 0 || (messages < kWindowMessages && bytes <= options_.window_bytes);
    return result_ || (room && failure_.ok());
  };
  const absl::MutexLock lock(mutex_, absl::Condition(&ready));
  if (result_) {
    return result_->ok() ? absl::FailedPreconditionError("the session has finished") : *result_;
  }
  CountIdlingAsProgress();
  journal_->Append(std::move(entry));
  return absl::OkStatus();
}

// Called where a stream's idling may end: before it gets work, and when it breaks. Once the caller
// has finished, the stream owes a flush and so is not idle.
void ResumingSession::CountIdlingAsProgress() {
  const bool idle = session_ != nullptr && !finishing_ && journal_->caught_up();
  if (idle && absl::Now() - attached_at_ >= kSteadyTime) progressed_ = true;
}

void ResumingSession::Fail(const absl::Status& status) {
  const absl::MutexLock lock(mutex_);
  failure_.Update(status);
  if (session_ != nullptr) session_->Cancel();
}

void ResumingSession::Warn(const std::string& text) const {
  if (options_.on_warning) return options_.on_warning(text);
  LOG(WARNING) << text;
}

absl::Status ResumingSession::Attach(const std::function<absl::Status()>& interrupt) {
  const Callbacks callbacks = {.on_frame = [this](const Frame& frame) { return OnFrame(frame); },
                               .on_chunk_done =
                                   [this](const v1::ChunkDone& done) {
                                     if (OnAcknowledgement() && callbacks_.on_chunk_done)
                                       callbacks_.on_chunk_done(done);
                                   },
                               .on_reset_done =
                                   [this] {
                                     if (OnAcknowledgement() && callbacks_.on_reset_done)
                                       callbacks_.on_reset_done();
                                   },
                               .on_end =
                                   [this] {
                                     const absl::MutexLock lock(mutex_);
                                     stream_ended_ = true;
                                   }};
  const std::string lost = address();
  const bool resuming = !lost.empty();
  std::vector<Replica> order = replicas_->LookUp();
  if (const auto at = std::ranges::find(order, lost, &Replica::address); at != order.end()) {
    std::rotate(at, at + 1, order.end());  // To the back.
  }
  std::set<std::string> tried;  // Those behind `replica`, if it is a balancer.
  int cuts = 0;
  for (auto next = order.begin(); next != order.end();) {
    const Replica& replica = *next;
    // The balancer may not have noticed yet, and would give the session back to it.
    if (replica.address == lost && !frozen_.empty()) tried.insert(std::exchange(frozen_, ""));
    const size_t tried_before = tried.size();
    RETURN_IF_ERROR(interrupt());
    v1::Open open = open_;
    {
      const absl::MutexLock lock(mutex_);
      stream_ended_ = false;
      if (resuming) journal_->Rewind(open);
    }
    auto session = Session::Open(replicas_->Connect(replica), open, callbacks, interrupt, &tried);
    if (const absl::Status stop = session.ok() ? absl::OkStatus() : interrupt(); !stop.ok()) {
      refusals_.try_emplace(replica.address, session.status());  // An earlier reason says more.
      return stop;
    }
    const absl::Status status =
        session.ok() ? Compare(replica.address, (*session)->opened()) : session.status();
    if (!status.ok()) {
      // Once one replica has accepted the request, another's refusal is no fault of the request.
      const bool try_next = resuming || session.ok() || IsBreak(status) ||
                            absl::IsResourceExhausted(status) || absl::IsDeadlineExceeded(status);
      if (!try_next) return From(replica.address, status);
      refusals_[replica.address] = status;
      if (tried.size() > tried_before && tried.size() < kMostReplicasBehind) continue;
      if (IsCutByBalancer(status) && ++cuts <= kMostCutOpens) continue;
      tried.clear();
      cuts = 0;
      ++next;
      continue;
    }
    const absl::MutexLock lock(mutex_);
    if (!resuming) {
      opened_ = (*session)->opened();
      if (!options_.model) options_.model = opened_.model();
      journal_.emplace(open_, opened_.model());
    }
    journal_->Deepen((*session)->opened().model());
    refusals_.erase(replica.address);
    session_ = *std::move(session);
    address_ = replica.address;
    attached_at_ = absl::Now();
    break;
  }
  return absl::OkStatus();
}

absl::Status ResumingSession::Compare(const std::string& address, const v1::Opened& opened) const {
  const v1::Model& theirs = opened.model();
  const v1::Model& ours = options_.model ? *options_.model : theirs;
  if (theirs.weights_digest() != ours.weights_digest()) {
    return absl::FailedPreconditionError(absl::StrFormat(
        "it has the weights %s, and the clip began with %s; serve one checkpoint on every replica",
        theirs.weights_digest(), ours.weights_digest()));
  }
  if (opened_.frame_bytes() != 0 && opened.frame_bytes() != opened_.frame_bytes()) {
    return absl::FailedPreconditionError(
        absl::StrFormat("its frames have %d bytes, and the clip's %d", opened.frame_bytes(),
                        opened_.frame_bytes()));
  }
  if (theirs.operator_set() != ours.operator_set() || theirs.precision() != ours.precision()) {
    Warn(absl::StrFormat(
        "server %s runs %s in %s, and the clip began with %s in %s: frames may differ slightly",
        address, theirs.operator_set(), theirs.precision(), ours.operator_set(), ours.precision()));
  } else if (theirs.fingerprint() != ours.fingerprint()) {
    Warn(absl::StrFormat(
        "server %s has another build, device or kernel than the clip began with: frames may differ "
        "slightly",
        address));
  } else if (opened.short_history()) {
    Warn(absl::StrFormat(
        "server %s needs more earlier latents than it gets to round as an unbroken stream does: "
        "frames may differ slightly",
        address));
  }
  return absl::OkStatus();
}

absl::Status ResumingSession::Drive() {
  while (true) {
    absl::Status status = Feed();
    {
      const absl::MutexLock lock(mutex_);
      RETURN_IF_ERROR(failure_);
      if (status.ok() && finishing_ && journal_->unacknowledged() == 0) return absl::OkStatus();
      status.Update(
          absl::InternalError("the server broke the protocol: it ended the stream early"));
      if (!IsBreak(status) || options_.resume_time <= absl::ZeroDuration()) {
        return From(address_, status);
      }
      if (std::exchange(progressed_, false)) {
        deadline_ = absl::Now() + options_.resume_time;
        backoff_ = absl::ZeroDuration();
        refusals_.clear();
      }
    }
    RETURN_IF_ERROR(Resume(status));
    const absl::MutexLock lock(mutex_);
    if (session_ == nullptr) return absl::OkStatus();
  }
}

// Gives the journal to the stream until that ends, and returns how it did.
absl::Status ResumingSession::Feed() {
  const auto ready = [&]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    return journal_->has_unsent() || finishing_ || stream_ended_ || !failure_.ok();
  };
  std::shared_ptr<Session> session;
  while (true) {
    std::shared_ptr<const Journal::Entry> entry;
    {
      const absl::MutexLock lock(mutex_, absl::Condition(&ready));
      session = session_;
      if (!failure_.ok()) session->Cancel();  // It may have come while the stream was opening.
      if (!journal_->has_unsent()) break;
      entry = journal_->TakeUnsent();
    }
    const absl::Status sent = entry->latents == 0
                                  ? session->Reset()
                                  : session->Send(entry->dtype, entry->layout, entry->data);
    if (!sent.ok()) break;
  }
  const absl::Status status = session->Finish();
  frozen_ = session->fell_silent() ? session->replica() : "";
  const absl::MutexLock lock(mutex_);
  CountIdlingAsProgress();
  session_ = nullptr;
  return status;
}

// OK with `session_` unset if the caller has finished and lacks nothing.
absl::Status ResumingSession::Resume(const absl::Status& cause) {
  const auto needless = [&]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    return finishing_ && journal_->settled();
  };
  const auto stopped = [&]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    return !failure_.ok() || needless();
  };
  const auto skip_reset = [&] {
    const absl::MutexLock lock(mutex_);
    return journal_->SkipReset();
  };
  const auto interrupt = [&] {
    const absl::MutexLock lock(mutex_);
    if (!failure_.ok() || absl::Now() < deadline_) return failure_;
    return absl::DeadlineExceededError("no answer in the time that was left");
  };
  const std::string lost = address();
  absl::BitGen random;
  while (true) {
    {
      // The jitter keeps the clients of one server from all coming back at once.
      const absl::Time wake = absl::Now() + backoff_ * absl::Uniform(random, 0.5, 1.0);
      const absl::MutexLock lock(mutex_);
      mutex_.AwaitWithDeadline(absl::Condition(&stopped), std::min(wake, deadline_));
      if (stopped()) return failure_;
    }
    backoff_ = std::clamp(2 * backoff_, kFirstBackoff, kLongestBackoff);
    while (skip_reset()) {
      if (callbacks_.on_reset_done) callbacks_.on_reset_done();
    }
    const bool interrupted = !Attach(interrupt).ok();
    absl::ReleasableMutexLock lock(mutex_);
    if (interrupted) {
      RETURN_IF_ERROR(failure_);
      return Summarize(
          absl::StrFormat("lost server %s (%s), and no replica took over within %s%s", lost,
                          cause.message(), absl::FormatDuration(options_.resume_time),
                          refusals_.empty() ? "" : ": "),
          refusals_);
    }
    if (session_ == nullptr) continue;
    const std::string news =
        absl::StrFormat("lost server %s (%s); resuming on %s at frame %d", lost, cause.message(),
                        address_, journal_->next_frame());
    lock.Release();
    Warn(news);
    return absl::OkStatus();
  }
}

absl::Status ResumingSession::OnFrame(const Frame& frame) {
  {
    const absl::MutexLock lock(mutex_);
    if (session_ == nullptr) return absl::InternalError("it sent a frame before it had any latent");
    // A stream resumes with a whole latent, some of whose frames the caller may have.
    if (frame.index < journal_->next_frame()) return absl::OkStatus();
    if (frame.index > journal_->next_frame()) {
      return absl::InternalError(absl::StrFormat("it sent frame %d in place of frame %d",
                                                 frame.index, journal_->next_frame()));
    }
    journal_->CountFrame();
    progressed_ = true;
  }
  const absl::Status status = callbacks_.on_frame ? callbacks_.on_frame(frame) : absl::OkStatus();
  if (!status.ok()) Fail(status);  // Or its code might pass for a break.
  return status;
}

bool ResumingSession::OnAcknowledgement() {
  const absl::MutexLock lock(mutex_);
  if (!journal_->Acknowledge()) return false;
  return progressed_ = true;
}

}  // namespace vaestream::client
