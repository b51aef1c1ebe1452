// A session that outlives its server.
//
//   ASSIGN_OR_RETURN(auto replicas, Replicas::Create("a:50051,b:50051"));
//   ASSIGN_OR_RETURN(auto session, ResumingSession::Open(replicas, open, {.on_frame = Show}));
//
// Use it as a Session. It keeps the latents that later frames depend on, and when its server is
// lost, drains or fails, it replays them to any replica with the same weights, whatever the caller
// is doing. Each frame and acknowledgement reaches the callbacks once, in order, one at a time.
// docs/clients.md has the rules, and tests/resume/scenarios.toml holds both clients to them.
//
// Other errors, such as bad input or one from `on_frame`, end it. Those from a server keep their
// code, and all but INVALID_ARGUMENT gain the server's address.
#ifndef VAESTREAM_CLIENT_RESUMING_SESSION_H_
#define VAESTREAM_CLIENT_RESUMING_SESSION_H_

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <thread>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "client/connection.h"
#include "client/internal/journal.h"
#include "client/session.h"

namespace vaestream::client {

struct ResumeOptions {
  // How long after a break to look for a replica; zero turns resuming off. The time runs on through
  // further breaks until the session has made progress, but never cuts a replay short.
  absl::Duration resume_time = absl::Seconds(60);
  // Send blocks rather than hold more than this unacknowledged. One chunk may be larger.
  size_t window_bytes = 16 << 20;
  // What replicas are compared with; by default, the first one's model.
  std::optional<v1::Model> model;
  // Hears of each resume, and of a replica whose frames may not be the same bytes, as with another
  // precision, build or device. By default they are logged. The rules of Callbacks apply.
  std::function<void(std::string_view)> on_warning;
  // A replica that sends nothing for this long, not even a heartbeat, is lost. Zero asks for none.
  absl::Duration stall_time = absl::Seconds(10);
};

// Send, Reset and Finish are for one thread at a time; the rest is for any.
class ResumingSession {
 public:
  // Tries each replica once, passing over those that are unreachable, draining or full. If none is
  // left, the error has every reason. `interrupt` is as for Session::Open.
  static absl::StatusOr<std::unique_ptr<ResumingSession>> Open(
      std::shared_ptr<Replicas> replicas, const v1::Open& open, Callbacks callbacks,
      ResumeOptions options = {}, const std::function<absl::Status()>& interrupt = nullptr);

  // Cancels, and waits for a callback that is running.
  ~ResumingSession();

  // The first replica's answer.
  const v1::Opened& opened() const { return opened_; }

  // The replica that accepted the session last.
  std::string address() const;

  // As in Session, but they return once the message is queued, so an error may show only later.
  absl::Status Send(v1::DataType dtype, v1::Layout layout, std::string_view data);
  absl::Status Reset();

  // As in Session. If `resume_time` ran out, the error has each replica's last reason and is
  // FAILED_PRECONDITION if one had other weights, else RESOURCE_EXHAUSTED if one was full.
  absl::Status Finish();

  void Cancel();

 private:
  using Journal = internal::Journal;

  ResumingSession(std::shared_ptr<Replicas> replicas, v1::Open open, Callbacks callbacks,
                  ResumeOptions options);

  absl::Status Append(Journal::Entry entry);
  void CountIdlingAsProgress() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Fail(const absl::Status& status);
  void Warn(const std::string& text) const;

  // Tries each replica once. OK with `session_` unset if all were passed over.
  absl::Status Attach(const std::function<absl::Status()>& interrupt);
  absl::Status Compare(const std::string& address, const v1::Opened& opened) const;

  // These run on the driver thread.
  absl::Status Drive();
  absl::Status Feed();
  absl::Status Resume(const absl::Status& cause);

  // These run on the reader thread of `session_`.
  absl::Status OnFrame(const Frame& frame);
  bool OnAcknowledgement();

  const std::shared_ptr<Replicas> replicas_;
  const v1::Open open_;
  const Callbacks callbacks_;
  ResumeOptions options_;  // These two are constant once Open has returned.
  v1::Opened opened_;
  std::thread driver_;

  // The driver's. They span the breaks since the last progress.
  absl::Time deadline_;
  absl::Duration backoff_;
  std::map<std::string, absl::Status> refusals_;  // By address.
  std::string frozen_;  // A balancer's name for the replica that was lost last, if it fell silent.

  mutable absl::Mutex mutex_;
  std::optional<Journal> journal_ ABSL_GUARDED_BY(mutex_);
  std::shared_ptr<Session> session_ ABSL_GUARDED_BY(mutex_);
  std::string address_ ABSL_GUARDED_BY(mutex_);
  absl::Time attached_at_ ABSL_GUARDED_BY(mutex_);  // When `session_` was accepted.
  bool stream_ended_ ABSL_GUARDED_BY(mutex_) = false;
  bool progressed_ ABSL_GUARDED_BY(mutex_) = true;  // Since the last break.
  bool finishing_ ABSL_GUARDED_BY(mutex_) = false;
  absl::Status failure_ ABSL_GUARDED_BY(mutex_);  // Why this side gave up.
  std::optional<absl::Status> result_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace vaestream::client

#endif  // VAESTREAM_CLIENT_RESUMING_SESSION_H_
