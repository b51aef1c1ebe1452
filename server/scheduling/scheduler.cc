#include "server/scheduling/scheduler.h"

#include <algorithm>
#include <utility>

#include "absl/log/check.h"
#include "absl/status/status_macros.h"
#include "absl/time/clock.h"

namespace vaestream {
namespace {

using enum Session::State;
using Kind = Session::Kind;
using Lane = Turns::Lane;

// One step running and one queued keep the device busy; more would only delay newcomers.
constexpr size_t kBatchesInFlight = 2;
// How often idle sessions are looked at.
constexpr absl::Duration kTick = absl::Milliseconds(50);
// How long opening, parking and closing may be put off for steps that are due.
constexpr absl::Duration kLongestDelay = absl::Milliseconds(250);

}  // namespace

Scheduler::Handle::~Handle() {
  const absl::MutexLock lock(scheduler_.mutex_);
  member_.session.Fail(absl::CancelledError());
  member_.on_change = nullptr;
  Touch();
}

void Scheduler::Handle::Touch() {
  scheduler_.mutex_.AssertHeld();
  member_.last_active = absl::Now();
  scheduler_.changed_ = true;
}

Scheduler::View Scheduler::Handle::Look() const {
  const absl::MutexLock lock(scheduler_.mutex_);
  const Session& session = member_.session;
  View view = {member_.opened, member_.draining, session.WantsInput(), session.Front()};
  if (member_.In(kEnded)) view.end = session.status();
  return view;
}

void Scheduler::Handle::PushChunk(int64_t first_latent, std::vector<PackedLatent> latents) {
  const absl::MutexLock lock(scheduler_.mutex_);
  member_.session.PushChunk(first_latent, std::move(latents), absl::Now());
  Touch();
}

void Scheduler::Handle::PushReset() {
  const absl::MutexLock lock(scheduler_.mutex_);
  member_.session.PushReset(absl::Now());
  Touch();
}

void Scheduler::Handle::CloseInput(absl::Status status) {
  const absl::MutexLock lock(scheduler_.mutex_);
  member_.session.CloseInput(std::move(status));
}

void Scheduler::Handle::Pop() {
  const absl::MutexLock lock(scheduler_.mutex_);
  member_.session.Pop();
  Touch();
}

Scheduler::Scheduler(std::vector<Decoder*> decoders, const Limits& limits, StepCosts costs,
                     std::function<void(const absl::Status&)> on_fatal)
    : decoders_(std::move(decoders)),
      limits_(limits),
      weights_bytes_(decoders_.front()->backend().device().allocated_bytes()),
      on_fatal_(std::move(on_fatal)),
      costs_(std::move(costs)),
      decode_thread_([this] { DecodeLoop(); }),
      complete_thread_([this] { CompleteLoop(); }) {}

Scheduler::~Scheduler() {
  {
    const absl::MutexLock lock(mutex_);
    for (const Member& member : members_) CHECK(!member.on_change) << "a handle is still held";
    const auto closed = [this]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) { return members_.empty(); };
    mutex_.Await(absl::Condition(&closed));
    stopping_ = changed_ = true;
  }
  decode_thread_.join();
  complete_thread_.join();
}

std::unique_ptr<Scheduler::Handle> Scheduler::Open(Request request,
                                                   std::function<void()> on_change) {
  const Decoder& decoder = *decoders_[request.model];
  std::optional<absl::Duration> period;
  if (request.frames_per_second > 0) {
    period = absl::Seconds(decoder.info().temporal_stride / request.frames_per_second);
  }
  Session session({request.options.first_latent, request.options.first_wanted_latent},
                  decoder.replay_work());
  const absl::MutexLock lock(mutex_);
  Member member = {std::move(request), std::move(on_change), std::move(session),
                   turns_.Join(period), absl::Now()};
  if (const absl::Status status = Admit(member); !status.ok()) member.session.Fail(status);
  changed_ = true;
  return std::make_unique<Handle>(*this, members_.emplace_back(std::move(member)));
}

Extent Scheduler::FrameOf(const Member& member) const {
  return member.request.options.latent.Scaled(DecoderOf(member).info().spatial_stride);
}

absl::Status Scheduler::Admit(const Member& newcomer) const {
  RETURN_IF_ERROR(refusal_);
  const auto open = std::ranges::count_if(members_, [](auto& other) { return !other.In(kEnded); });
  RETURN_IF_ERROR(AdmitSession(limits_, FrameOf(newcomer), static_cast<int>(open)));
  if (!newcomer.account.period) return absl::OkStatus();
  return AdmitRate(limits_, newcomer.request.frames_per_second, *newcomer.account.period,
                   costs_.Estimate(newcomer.workload()), ReservedCompute());
}

double Scheduler::ReservedCompute() const {
  double reserved = 0;
  for (const Member& member : members_) {
    if (!member.account.period || member.In(kEnded)) continue;
    reserved += absl::FDivDuration(costs_.Estimate(member.workload()), *member.account.period);
  }
  return reserved;
}

void Scheduler::Drain() {
  const absl::MutexLock lock(mutex_);
  refusal_.Update(absl::UnavailableError("the server is shutting down"));
  for (Member& member : members_) {
    if (member.In(kOpening)) member.session.Fail(refusal_);
    member.draining = !member.session.input_closed();
    member.session.CloseInput(refusal_);
    member.Notify();
  }
}

Scheduler::Stats Scheduler::stats() const {
  const absl::MutexLock lock(mutex_);
  Stats stats = {.reserved_compute = ReservedCompute(), .parks = parks_, .wakes = wakes_};
  for (const Member& member : members_) {
    if (member.In(kOpening)) ++stats.opening;
    if (member.In(kDecoding)) ++(member.Busy() ? stats.active : stats.idle);
    if (member.In(kParked)) ++(member.session.WantsWake() ? stats.waking : stats.parked);
  }
  return stats;
}

void Scheduler::DecodeLoop() {
  const absl::MutexLock lock(mutex_);
  absl::Time tended = absl::Now();
  while (!stopping_) {
    changed_ = false;
    // Allocating and freeing can stall this thread for longer than a step.
    std::vector<Member*> bidders;
    const std::vector<Turns::Bid> bids = RankBids(bidders, absl::Now());
    const bool due = !bids.empty() && bids.front().lane == Lane::kDue;
    bool worked = false;
    if (!due || absl::Now() - tended > kLongestDelay) {
      worked = TendMemory();
      tended = absl::Now();
    }
    if (RunBatch() || worked) continue;
    mutex_.AwaitWithTimeout(absl::Condition(&changed_),
                            members_.empty() ? absl::InfiniteDuration() : kTick);
  }
}

std::vector<Turns::Bid> Scheduler::RankBids(std::vector<Member*>& bidders, absl::Time now) {
  std::vector<Turns::Bid> bids;
  for (Member& member : members_) {
    if (member.yielding || !member.session.CanStart()) continue;
    const Session::Preview next = member.session.Next();
    bids.push_back({.account = &member.account,
                    .id = bidders.size(),
                    .arrived = next.arrived,
                    .position = next.position,
                    .steps = next.steps,
                    .step_cost = costs_.Estimate(member.workload()),
                    .rebuilding = next.rebuilding});
    bidders.push_back(&member);
  }
  Turns::Rank(bids, now);
  return bids;
}

Scheduler::Batch Scheduler::TakeBatch() {
  if (in_flight_.size() == kBatchesInFlight) return {};
  const absl::Time now = absl::Now();
  std::vector<Member*> bidders;
  const std::vector<Turns::Bid> bids = RankBids(bidders, now);
  if (bids.empty()) return {};
  const Turns::Bid& best = bids.front();
  Batch batch = {.due = best.lane == Lane::kDue};
  // Queued work cannot be overtaken, so a step that falls due must find at most one that is not.
  if (!batch.due && !std::ranges::all_of(in_flight_, &Batch::due) && ReservedCompute() > 0) {
    return {};
  }
  const Member& leader = *bidders[best.id];
  const auto shares_steps = [](const Member& member) {
    return member.session.Next().kind >= Kind::kFirst;
  };
  const size_t most =
      shares_steps(leader) ? DecoderOf(leader).MaxBatch(leader.request.options.latent) : 1;
  for (const Turns::Bid& bid : bids) {
    if (batch.tasks.size() == most || bid.lane != best.lane) break;
    Member& member = *bidders[bid.id];
    if (&bid != &best && (member.workload() != leader.workload() || !shares_steps(member)))
      continue;
    turns_.Charge(bid, bids, now);
    member.steps += shares_steps(member);
    batch.tasks.push_back({&member, member.session.Start(now)});
    ++member.pending;
    member.Notify();
  }
  return batch;
}

bool Scheduler::RunBatch() {
  Batch batch = TakeBatch();
  if (batch.tasks.empty()) return false;
  mutex_.unlock();
  const auto& [leader, first] = batch.tasks.front();
  absl::Status status;
  if (first.kind == Kind::kReset) {
    leader->state->Reset();
  } else if (first.kind == Kind::kReplay) {
    std::vector<std::string_view> latents;
    for (const auto& latent : first.latents) latents.emplace_back(*latent);
    status = DecoderOf(*leader).Replay(*leader->state, latents, first.buffers);
  } else {
    std::vector<Decoder::Step> steps;
    for (const auto& [member, task] : batch.tasks) {
      steps.push_back({member->state.get(), *task.latents.front(), task.buffers});
    }
    status = DecoderOf(*leader).Run(steps);
  }
  mutex_.lock();
  if (!status.ok()) LoseDevice(status);
  in_flight_.push_back(std::move(batch));
  return true;
}

void Scheduler::CompleteLoop() {
  const auto has_work = [this]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    return stopping_ || !in_flight_.empty();
  };
  const absl::MutexLock lock(mutex_);
  while (true) {
    mutex_.Await(absl::Condition(&has_work));
    if (stopping_) return;
    const std::vector<Started>& tasks = in_flight_.front().tasks;
    const bool whole =
        std::ranges::all_of(tasks, [](auto& started) { return started.task.kind == Kind::kStep; });
    for (const auto& [member, task] : tasks) {
      mutex_.unlock();
      const absl::StatusOr<StepResult> result =
          task.kind == Kind::kReset ? StepResult{} : member->state->buffers(task.buffers).Wait();
      mutex_.lock();
      member->last_active = absl::Now();
      if (absl::IsInternal(result.status())) LoseDevice(result.status());
      // A session's first whole step may also load the kernels of its size.
      if (whole && result.ok() && std::exchange(member->warm, true)) {
        costs_.Observe(member->workload(), absl::Milliseconds(result->device_ms / tasks.size()),
                       member->last_active);
      }
      member->session.Complete(result);
      member->Notify();
      --member->pending;
    }
    in_flight_.pop_front();
    changed_ = true;
  }
}

void Scheduler::LoseDevice(const absl::Status& status) {
  refusal_ = absl::UnavailableError("the server's device has failed");
  for (Member& member : members_) {
    member.session.Fail(absl::InternalError(status.message()));
    member.Notify();
  }
  if (on_fatal_) std::exchange(on_fatal_, nullptr)(status);
}

}  // namespace vaestream
