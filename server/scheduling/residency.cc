// The scheduler's care of device memory: opening, parking, waking and closing sessions.
#include <algorithm>
#include <utility>

#include "absl/log/log.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "server/scheduling/scheduler.h"

namespace vaestream {

using enum Session::State;

// The sessions that hold memory or have a claim to it.
struct Scheduler::Census {
  std::vector<Tenant> tenants;
  std::vector<Member*> members;
};

Tenant Scheduler::Member::AsTenant() const {
  // The stream of one that has ended may still be reading frames, so it keeps them until it closes.
  const bool ended = In(kEnded);
  return {.workload = workload(),
          .footprint = footprint,
          .real_time = account.period.has_value(),
          .resident = state != nullptr,
          .busy = ended || Busy(),
          .has_output = session.Front().has_value(),
          .last_active = last_active,
          .steps = ended ? 0 : steps};
}

Scheduler::Census Scheduler::TakeCensus(const Member& besides) {
  Census census;
  for (Member& member : members_) {
    if (&member == &besides || (member.state == nullptr && !member.In(kParked))) continue;
    census.tenants.push_back(member.AsTenant());
    census.members.push_back(&member);
  }
  return census;
}

size_t Scheduler::Capacity() const {
  const size_t limit = decoders_.front()->backend().device().memory_limit();
  return limit - std::min(limit, weights_bytes_);
}

bool Scheduler::TendMemory() {
  // Closing comes first, so that a client that reopens finds its old memory free. Little goes
  // between two steps, so that a burst of closes or opens cannot starve the running sessions.
  if (CloseOne()) return true;
  bool worked = RetireOneIdle();
  worked |= WakeOne();
  worked |= OpenOne();
  return worked;
}

bool Scheduler::CloseOne() {
  std::erase_if(wakers_, std::mem_fn(&Member::Abandoned));
  // Those that hold nothing cost no time, and must not put off the other work.
  members_.remove_if([](const Member& member) {
    return member.Abandoned() && member.state == nullptr && member.untaken_frames.empty();
  });
  const auto member = std::ranges::find_if(members_, &Member::Abandoned);
  if (member == members_.end()) return false;
  std::list<Member> closed;
  closed.splice(closed.end(), members_, member);
  mutex_.unlock();
  closed.clear();
  mutex_.lock();
  return true;
}

bool Scheduler::RetireOneIdle() {
  const absl::Time now = absl::Now();
  for (Member& member : members_) {
    if (!member.opened || member.In(kEnded) || member.Busy() || member.session.WantsWake())
      continue;
    const absl::Duration idle = now - member.last_active;
    if (idle >= limits_.idle_time) {
      member.session.Fail(absl::DeadlineExceededError(absl::StrFormat(
          "the session expired: its client %s for %s; open another, or raise the server's "
          "--idle-seconds",
          member.session.Front() ? "read nothing" : "sent nothing",
          absl::FormatDuration(limits_.idle_time))));
      member.Notify();
    } else if (idle >= limits_.park_time && member.In(kDecoding) && !member.account.period) {
      Park(member, nullptr);
      return true;
    }
  }
  return false;
}

bool Scheduler::WakeOne() {
  std::erase_if(wakers_, [](const Member* member) { return !member->session.WantsWake(); });
  for (Member& member : members_) {
    member.yielding = false;
    if (member.session.WantsWake() && std::ranges::find(wakers_, &member) == wakers_.end()) {
      wakers_.push_back(&member);
    }
  }
  // Strictly in order, or small sessions could keep a large one waiting for ever.
  if (wakers_.empty()) return false;
  Member& member = *wakers_.front();
  const absl::Status status = House(member);
  if (absl::IsResourceExhausted(status)) return false;
  wakers_.pop_front();
  if (!status.ok()) member.session.Fail(status);
  if (absl::IsInternal(status)) LoseDevice(status);
  member.Notify();
  if (!member.session.WantsWake()) return true;  // It has ended meanwhile.
  const auto [next, first_wanted] = member.session.Wake();
  member.state->Reset(next, first_wanted);
  ++wakes_;
  std::vector<Buffer> taken = std::exchange(member.untaken_frames, {});
  mutex_.unlock();
  taken.clear();
  LOG(INFO) << "Session " << member.request.id << " woke at latent " << first_wanted;
  mutex_.lock();
  return true;
}

bool Scheduler::OpenOne() {
  const auto member = std::ranges::find_if(members_, [](auto& one) { return one.In(kOpening); });
  if (member == members_.end()) return false;
  const absl::Status status = AdmitAndHouse(*member);
  if (status.ok()) {
    const SessionOptions& options = member->request.options;
    member->state->Reset(options.first_latent, options.first_wanted_latent);
    member->opened = member->In(kOpening);
    member->last_active = absl::Now();
    member->session.Opened();
  } else {
    // Memory that comes free as soon as a cancelled step ends is worth waiting for.
    const auto leaving = [](const Member& other) { return !other.on_change && other.state; };
    if (absl::IsResourceExhausted(status) && std::ranges::any_of(members_, leaving)) return false;
    member->session.Fail(status);
    if (absl::IsInternal(status)) LoseDevice(status);
  }
  member->Notify();
  return true;
}

absl::Status Scheduler::AdmitAndHouse(Member& member) {
  const auto admit = [&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    member.footprint = DecoderOf(member).FootprintOf(member.request.options);
    Census census = TakeCensus(member);
    // The next to wake has first call on what is free.
    for (size_t i = 0; i < census.members.size() && !wakers_.empty(); ++i) {
      Tenant& tenant = census.tenants[i];
      if (census.members[i] == wakers_.front()) tenant.resident = tenant.busy = true;
    }
    return AdmitMemory(member.AsTenant(), FrameOf(member), census.tenants, Capacity(), absl::Now());
  };
  RETURN_IF_ERROR(admit());
  const size_t workspace = member.footprint.workspace;
  if (member.state == nullptr) {
    RETURN_IF_ERROR(House(member));
  }
  // The workspace of a new size is known only now, and may take what was kept for others.
  return workspace == 0 ? admit() : absl::OkStatus();
}

absl::Status Scheduler::House(Member& member) {
  const bool waking = member.opened;
  while (member.state == nullptr) {
    absl::Status status = absl::ResourceExhaustedError(absl::StrFormat(
        "a session of %dx%d needs %.1f MiB, and busy ones hold the %.1f MiB for sessions; try "
        "later, or use another replica",
        FrameOf(member).width, FrameOf(member).height, Mebibytes(BytesWith(member.AsTenant(), {})),
        Mebibytes(Capacity())));
    if (BytesWith(member.AsTenant(), TakeCensus(member).tenants) <= Capacity()) {
      mutex_.unlock();
      auto state = DecoderOf(member).Open(member.request.options);
      mutex_.lock();
      status = state.status();
      if (status.ok()) member.state = *std::move(state);
      if (!absl::IsResourceExhausted(status)) return status;
    }
    const Census census = TakeCensus(member);
    const std::optional<size_t> chosen = ChooseToPark(census.tenants, waking, absl::Now());
    if (!chosen) return status;
    Member& other = *census.members[*chosen];
    other.yielding = other.pending > 0;
    if (other.yielding) return status;
    Park(other, &member);
  }
  return absl::OkStatus();
}

void Scheduler::Park(Member& member, Member* heir) {
  member.session.Park();
  member.steps = 0;
  ++parks_;
  std::unique_ptr<Decoder::Session> state = std::move(member.state);
  const bool has_output = member.session.Front().has_value();
  // Handing the state on saves freeing and allocating it, which can take longer than a step.
  if (heir != nullptr && !has_output && heir->workload() == member.workload() &&
      heir->request.options.format == member.request.options.format) {
    heir->state.swap(state);
  }
  mutex_.unlock();
  if (has_output) member.untaken_frames = state->TakeFrames();
  state.reset();
  LOG(INFO) << "Session " << member.request.id << " parked"
            << (heir == nullptr ? ", being idle" : " to make room");
  mutex_.lock();
}

}  // namespace vaestream
