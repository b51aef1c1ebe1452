#include "server/scheduling/dispatcher.h"

#include <algorithm>
#include <utility>

#include "absl/time/clock.h"

namespace vaestream {
namespace {

using Kind = SessionQueue::Kind;
using Lane = Turns::Lane;

// One step running and one queued keep the device busy; more would only delay newcomers.
constexpr size_t kBatchesInFlight = 2;

// Whether the session's next task is one step towards frames. Only such tasks share a batch.
bool IsAtStep(const SessionRecord& session) { return session.queue.Next().kind >= Kind::kPartial; }

}  // namespace

bool Dispatcher::HasDueStep() {
  const absl::MutexLock lock(state_.mutex);
  const std::vector<Turns::Bid> bids = RankBids(absl::Now());
  return !bids.empty() && bids.front().lane == Lane::kDue;
}

bool Dispatcher::LaunchBatch() {
  std::optional<Batch> batch = TakeBatch();
  if (!batch) return false;
  const absl::Status status = device_.Launch(batch->model, batch->tasks);
  const absl::MutexLock lock(state_.mutex);
  if (!status.ok()) state_.LoseDevice(status);
  in_flight_.push_back(*std::move(batch));
  return true;
}

std::vector<Turns::Bid> Dispatcher::RankBids(absl::Time now) {
  std::vector<Turns::Bid> bids;
  for (auto& [id, session] : state_.sessions) {
    if (session.yielding || !session.queue.CanStart()) continue;
    const SessionQueue::Preview next = session.queue.Next();
    bids.push_back({.account = &session.account,
                    .id = id,
                    .arrived = next.arrived,
                    .position = next.position,
                    .steps = next.steps,
                    .step_cost = state_.costs.Estimate(session.request.workload()),
                    .rebuilding = next.rebuilding});
  }
  Turns::Rank(bids, now);
  return bids;
}

std::optional<Dispatcher::Batch> Dispatcher::TakeBatch() {
  const absl::MutexLock lock(state_.mutex);
  if (in_flight_.size() == kBatchesInFlight) return std::nullopt;
  const absl::Time now = absl::Now();
  const std::vector<Turns::Bid> bids = RankBids(now);
  if (bids.empty()) return std::nullopt;
  const Turns::Bid& best = bids.front();
  const SessionRecord& leader = state_.sessions.at(best.id);
  Batch batch = {.model = leader.request.model, .due = best.lane == Lane::kDue};
  // The device runs batches in the order of their launch. While any session has reserved a rate, at
  // most one batch that is not due may be in flight, so a step that falls due waits for no more.
  if (!batch.due && !std::ranges::all_of(in_flight_, &Batch::due) && state_.ReservedCompute() > 0) {
    return std::nullopt;
  }
  const size_t most = IsAtStep(leader) ? device_.MaxBatch(leader.request) : 1;
  for (const Turns::Bid& bid : bids) {
    if (batch.tasks.size() == most || bid.lane != best.lane) break;
    SessionRecord& session = state_.sessions.at(bid.id);
    const bool can_join =
        IsAtStep(session) && session.request.workload() == leader.request.workload();
    if (&bid != &best && !can_join) continue;
    state_.turns.Charge(bid, bids, now);
    session.steps += IsAtStep(session);
    batch.tasks.push_back({bid.id, session.queue.Start(now)});
    batch.cost += bid.step_cost;
    ++session.in_flight;
    session.Notify();
  }
  ++state_.progress.batches_taken;
  state_.progress.work_in_flight += batch.cost;
  return batch;
}

bool Dispatcher::CompleteBatch() {
  const std::vector<SessionTask> tasks = AwaitLaunch();
  // Replays and partial steps are cheaper than a whole one, so they say nothing of its cost.
  const bool whole_steps =
      std::ranges::all_of(tasks, [](auto& one) { return one.task.kind == Kind::kStep; });
  for (const SessionTask& task : tasks) {
    const absl::StatusOr<StepResult> result = task.Wait();
    std::optional<absl::Duration> step_time;
    if (whole_steps && result.ok())
      step_time = absl::Milliseconds(result->device_ms / tasks.size());
    const absl::MutexLock lock(state_.mutex);
    Deliver(task.session, result, step_time);
    if (&task == &tasks.back()) {
      ++state_.progress.batches_completed;
      state_.progress.work_in_flight -= in_flight_.front().cost;
      in_flight_.pop_front();
      state_.changed = true;
    }
  }
  return !tasks.empty();
}

std::vector<SessionTask> Dispatcher::AwaitLaunch() {
  const auto ready = [this]() ABSL_SHARED_LOCKS_REQUIRED(state_.mutex) {
    return state_.stopping || !in_flight_.empty();
  };
  const absl::MutexLock lock(state_.mutex, absl::Condition(&ready));
  if (state_.stopping) return {};
  return std::exchange(in_flight_.front().tasks, {});
}

void Dispatcher::Deliver(SessionId id, const absl::StatusOr<StepResult>& result,
                         std::optional<absl::Duration> step_time) {
  SessionRecord& session = state_.sessions.at(id);
  session.last_active = absl::Now();
  if (absl::IsInternal(result.status())) state_.LoseDevice(result.status());
  // A session's first whole step is not counted, since it may also load the kernels of its size.
  if (step_time && std::exchange(session.warm, true)) {
    state_.costs.Observe(session.request.workload(), *step_time, session.last_active);
  }
  session.queue.Complete(result);
  session.Notify();
  --session.in_flight;
}

}  // namespace vaestream
