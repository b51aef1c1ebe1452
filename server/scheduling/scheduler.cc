#include "server/scheduling/scheduler.h"

#include <algorithm>
#include <utility>

#include "absl/log/check.h"
#include "absl/status/status_macros.h"
#include "absl/time/clock.h"

namespace vaestream {
namespace {

using enum SessionQueue::State;

// How often idle sessions are looked at.
constexpr absl::Duration kTick = absl::Milliseconds(50);
// How long opening, parking and closing may be put off for steps that are due.
constexpr absl::Duration kLongestDelay = absl::Milliseconds(250);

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
  View view = {record.opened, record.draining, record.queue.WantsInput(), record.queue.Front()};
  if (record.In(kEnded)) view.end = record.queue.status();
  return view;
}

void Scheduler::Handle::PushChunk(int64_t first_latent, std::vector<PackedLatent> latents) {
  const absl::MutexLock lock(state_.mutex);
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
      residency_(state_, device_, limits),
      dispatcher_(state_, device_),
      decode_thread_([this] { RunDecodeThread(); }),
      completion_thread_([this] {
        while (dispatcher_.CompleteBatch()) {
        }
      }) {}

Scheduler::~Scheduler() {
  StopThreads();
  decode_thread_.join();
  completion_thread_.join();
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
  const absl::MutexLock lock(state_.mutex);
  SessionRecord session = {std::move(request), std::move(on_change), std::move(queue),
                           state_.turns.Join(period), absl::Now()};
  if (const absl::Status status = Admit(session); !status.ok()) session.queue.Fail(status);
  const SessionId id = state_.next_id++;
  state_.sessions.emplace(id, std::move(session));
  state_.changed = true;
  return std::make_unique<Handle>(state_, id);
}

absl::Status Scheduler::Admit(const SessionRecord& newcomer) const {
  RETURN_IF_ERROR(state_.refusal);
  const SessionRequest& request = newcomer.request;
  const auto open = std::ranges::count_if(
      state_.sessions, [](const auto& entry) { return !entry.second.In(kEnded); });
  RETURN_IF_ERROR(AdmitSession(limits_, device_.FrameOf(request), static_cast<int>(open)));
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
  Stats stats = {
      .reserved_compute = state_.ReservedCompute(), .parks = state_.parks, .wakes = state_.wakes};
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
    worked |= dispatcher_.LaunchBatch();

    const absl::MutexLock lock(state_.mutex);
    if (!worked) {
      state_.mutex.AwaitWithTimeout(absl::Condition(&state_.changed),
                                    state_.sessions.empty() ? absl::InfiniteDuration() : kTick);
    }
    if (state_.stopping) return;
    state_.changed = false;
  }
}

}  // namespace vaestream
