#include "server/scheduling/scheduler.h"

#include <algorithm>
#include <utility>

#include "absl/log/check.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "kernels/device/host.h"
#include "server/scheduling/watchdog.h"

namespace vaestream {
namespace {

using enum SessionQueue::State;

// How often idle sessions are looked at.
constexpr absl::Duration kTick = absl::Milliseconds(50);
// How long opening, parking and closing may be put off for steps that are due.
constexpr absl::Duration kLongestDelay = absl::Milliseconds(250);
constexpr absl::Duration kWatchTick = absl::Milliseconds(250);

}  // namespace

Scheduler::Handle::~Handle() {
  const absl::MutexLock lock(state_.mutex);
  session().queue.Fail(absl::CancelledError());
  session().on_change = nullptr;
  MarkActive();
}

void Scheduler::Handle::MarkActive() {
  session().last_active = absl::Now();
  state_.changed = true;
}

Scheduler::View Scheduler::Handle::Look() const {
  const absl::MutexLock lock(state_.mutex);
  const SessionRecord& record = session();
  View view = {record.opened, record.draining,
               record.queue.WantsInput() && record.host.HasRoomForChunk(), record.queue.Front()};
  if (record.In(kEnded)) view.end = record.queue.status();
  return view;
}

void Scheduler::Handle::PushChunk(int64_t first_latent, std::vector<PackedLatent> latents) {
  const absl::MutexLock lock(state_.mutex);
  for (const PackedLatent& latent : latents) session().host.Receive(latent.size());
  session().queue.PushChunk(first_latent, std::move(latents), absl::Now());
  MarkActive();
}

void Scheduler::Handle::PushReset() {
  const absl::MutexLock lock(state_.mutex);
  session().queue.PushReset(absl::Now());
  MarkActive();
}

void Scheduler::Handle::FinishInput() {
  const absl::MutexLock lock(state_.mutex);
  session().queue.FinishInput(absl::Now());
  MarkActive();
}

void Scheduler::Handle::CloseInput(absl::Status status) {
  const absl::MutexLock lock(state_.mutex);
  session().queue.CloseInput(std::move(status));
}

void Scheduler::Handle::Pop() {
  const absl::MutexLock lock(state_.mutex);
  session().queue.Pop();
  MarkActive();
}

Scheduler::Scheduler(std::vector<Decoder*> decoders, const Limits& limits, StepCosts costs,
                     std::function<void(const absl::Status&)> on_fatal)
    : limits_(limits),
      state_{.costs = std::move(costs), .on_fatal = std::move(on_fatal)},
      device_(std::move(decoders)),
      residency_(state_, device_, limits, [this] { LaunchDueSteps(); }),
      dispatcher_(state_, device_),
      decode_thread_([this] { RunDecodeThread(); }),
      completion_thread_([this] {
        while (dispatcher_.CompleteBatch()) {
        }
      }),
      watch_thread_([this] { RunWatchThread(); }) {}

Scheduler::~Scheduler() {
  StopThreads();
  decode_thread_.join();
  completion_thread_.join();
  watch_thread_.join();
}

void Scheduler::StopThreads() {
  const absl::MutexLock lock(state_.mutex);
  for (const auto& [id, session] : state_.sessions) {
    CHECK(!session.HasClient()) << "a handle is still held";
  }
  const auto closed = [this]() ABSL_SHARED_LOCKS_REQUIRED(state_.mutex) {
    return state_.sessions.empty();
  };
  state_.mutex.Await(absl::Condition(&closed));
  state_.stopping = state_.changed = true;
}

std::unique_ptr<Scheduler::Handle> Scheduler::Open(SessionRequest request,
                                                   std::function<void()> on_change) {
  const Decoder& decoder = device_.DecoderOf(request);
  std::optional<absl::Duration> period;
  if (request.frames_per_second > 0) {
    period = absl::Seconds(decoder.info().temporal_stride / request.frames_per_second);
  }
  SessionQueue queue(decoder.schedule(), request.options);
  HostClaim host = HostClaimOf(limits_, decoder, request);
  const absl::MutexLock lock(state_.mutex);
  const absl::Time now = host.wanted_since = absl::Now();
  state_.costs.Age(now);
  SessionRecord session = {std::move(request),
                           std::move(on_change),
                           std::move(queue),
                           state_.turns.Join(period),
                           now,
                           host};
  if (const absl::Status status = Admit(session); !status.ok()) session.queue.Fail(status);
  const SessionId id = state_.next_id++;
  state_.sessions.emplace(id, std::move(session));
  state_.changed = true;
  return std::make_unique<Handle>(state_, id);
}

absl::Status Scheduler::Admit(const SessionRecord& newcomer) const {
  RETURN_IF_ERROR(state_.refusal);
  const SessionRequest& request = newcomer.request;
  int open = 0;
  int of_client = 0;
  for (const auto& [id, session] : state_.sessions) {
    if (session.In(kEnded)) continue;
    ++open;
    of_client += session.request.client == request.client;
  }
  const Extent frame = device_.FrameOf(request);
  RETURN_IF_ERROR(AdmitSession(limits_, frame, open, of_client));
  RETURN_IF_ERROR(AdmitHostMemory(limits_, frame, newcomer.host, HostUseOf(state_)));
  if (!newcomer.RealTime()) return absl::OkStatus();
  return AdmitRate(limits_, request.frames_per_second, *newcomer.account.period,
                   state_.costs.Estimate(request.workload()), state_.ReservedCompute());
}

void Scheduler::Drain() {
  const absl::MutexLock lock(state_.mutex);
  state_.refusal.Update(absl::UnavailableError("the server is shutting down"));
  for (auto& [id, session] : state_.sessions) {
    if (session.In(kOpening)) session.queue.Fail(state_.refusal);
    session.draining = !session.queue.input_closed();
    session.queue.CloseInput(state_.refusal);
    session.Notify();
  }
}

Scheduler::Stats Scheduler::stats() const {
  const absl::MutexLock lock(state_.mutex);
  Stats stats = {.reserved_compute = state_.ReservedCompute(),
                 .parks = state_.parks,
                 .wakes = state_.wakes,
                 .host = HostUseOf(state_)};
  for (const auto& [id, session] : state_.sessions) {
    if (session.In(kOpening)) ++stats.opening;
    if (session.In(kDecoding)) ++(session.Busy() ? stats.active : stats.idle);
    if (session.In(kParked)) ++(session.queue.WantsWake() ? stats.waking : stats.parked);
  }
  return stats;
}

void Scheduler::RunDecodeThread() {
  absl::Time updated = absl::Now();
  while (true) {
    bool worked = false;
    // Allocating and freeing can stall this thread for longer than a step, so due steps go first.
    if (!dispatcher_.HasDueStep() || absl::Now() - updated > kLongestDelay) {
      worked = residency_.Update();
      updated = absl::Now();
    }
    {
      const absl::MutexLock lock(state_.mutex);
      LendHostMemory(limits_, state_, absl::Now());
    }
    worked |= dispatcher_.LaunchBatch();

    const absl::MutexLock lock(state_.mutex);
    ++state_.progress.decode_rounds;
    if (!worked) {
      const bool rests = state_.sessions.empty() && !residency_.HasMemoryToRelease();
      state_.progress.decode_thread_waits = true;
      state_.mutex.AwaitWithTimeout(absl::Condition(&state_.changed),
                                    rests ? absl::InfiniteDuration() : kTick);
      state_.progress.decode_thread_waits = false;
    }
    if (state_.stopping) return;
    state_.changed = false;
  }
}

void Scheduler::LaunchDueSteps() {
  const absl::Time end = absl::Now() + kLongestDelay;
  while (dispatcher_.HasDueStep() && dispatcher_.LaunchBatch() && absl::Now() < end) {
  }
  const absl::MutexLock lock(state_.mutex);
  ++state_.progress.decode_rounds;
}

void Scheduler::RunWatchThread() {
  Watchdog watchdog(limits_.stall_time);
  bool stalled = false;
  absl::Time released = absl::Now();
  while (true) {
    if (absl::Now() - released >= limits_.release_time) {
      ReturnFreedHostMemory();
      released = absl::Now();
    }
    const absl::MutexLock lock(state_.mutex);
    if (state_.mutex.AwaitWithTimeout(absl::Condition(&state_.stopping), kWatchTick)) return;
    if (stalled || !watchdog.HasStalled(state_.progress, kWatchTick)) continue;
    stalled = true;
    state_.LoseDevice(absl::InternalError(absl::StrCat(
        "the device has made no progress for ", absl::FormatDuration(watchdog.silence()),
        "; if it is only slow, raise the server's --stall-seconds")));
  }
}

}  // namespace vaestream
