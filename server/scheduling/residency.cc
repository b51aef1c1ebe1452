#include "server/scheduling/residency.h"

#include <algorithm>

#include "absl/log/log.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"

namespace vaestream {

using enum SessionQueue::State;

bool Residency::Update() {
  // Closing comes first, so that a client that reopens finds its old memory free.
  if (CloseOne()) return true;
  bool worked = ParkOneIdle();
  worked |= WakeOne();
  worked |= OpenOne();
  if (!worked) ReleaseIfDue();
  return worked;
}

void Residency::NoteFreedMemory() {
  release_at_ = std::min(release_at_, absl::Now() + limits_.release_time);
}

void Residency::ReleaseIfDue() {
  if (absl::Now() < release_at_) return;
  {
    const absl::MutexLock lock(state_.mutex);
    // The driver may stop the device while it unmaps memory.
    for (const auto& [id, session] : state_.sessions) {
      if (session.Busy() || AsTenant(id).real_time) return;
    }
  }
  release_at_ = absl::InfiniteFuture();
  device_.ReleaseFreed();
}

bool Residency::CloseOne() {
  const std::optional<SessionId> id = RemoveAbandoned();
  if (!id) return false;
  device_.Free(*id);
  NoteFreedMemory();
  return true;
}

std::optional<SessionId> Residency::RemoveAbandoned() {
  const absl::MutexLock lock(state_.mutex);
  std::optional<SessionId> to_free;
  for (auto next = state_.sessions.begin(); next != state_.sessions.end();) {
    const auto current = next++;
    const auto& [id, session] = *current;
    if (!session.Abandoned()) continue;
    std::erase(wake_queue_, id);
    // Freeing memory takes time, so the others that hold some wait for a later call.
    if (device_.HoldsMemory(id)) {
      if (to_free) continue;
      to_free = id;
    }
    state_.sessions.erase(current);
  }
  return to_free;
}

bool Residency::ParkOneIdle() {
  const std::optional<Eviction> eviction = ExpireIdle();
  if (eviction) Evict(*eviction, ", being idle");
  return eviction.has_value();
}

std::optional<Residency::Eviction> Residency::ExpireIdle() {
  const absl::MutexLock lock(state_.mutex);
  const absl::Time now = absl::Now();
  for (const auto& [id, session] : state_.sessions) {
    if (!session.Idle()) continue;
    const absl::Duration idle = now - session.last_active;
    // A session that waits for host memory is not being read from, so its silence is not its own.
    if (idle >= limits_.idle_time && session.host.loan != HostClaim::Loan::kWanted) {
      Fail(id, absl::DeadlineExceededError(absl::StrFormat(
                   "the session expired: its client %s for %s; open another, or raise the server's "
                   "--idle-seconds",
                   session.queue.Front() ? "read nothing" : "sent nothing",
                   absl::FormatDuration(limits_.idle_time))));
    } else if (idle >= limits_.park_time && session.In(kDecoding) && !session.RealTime()) {
      return MarkParked(id);
    }
  }
  return std::nullopt;
}

bool Residency::WakeOne() {
  const std::optional<Applicant> applicant = NextToWake();
  if (!applicant) return false;
  absl::Status allocation = Allocate(*applicant);
  if (absl::IsResourceExhausted(allocation)) {
    // It stays at the front of the queue, or small sessions could keep a large one waiting for
    // ever.
    if (!HasStarved(*applicant)) return false;
    allocation = absl::UnavailableError(absl::StrFormat(
        "the session could not wake for %s, since another program holds the memory; "
        "resume it on another replica: %s",
        absl::FormatDuration(limits_.hold_time), allocation.message()));
  }
  wake_queue_.pop_front();
  if (const auto position = MarkWoken(applicant->id, allocation)) {
    device_.Restart(applicant->id, applicant->request, *position);
    LOG(INFO) << "Session " << applicant->request.name << " woke at latent "
              << position->first_wanted;
  }
  return true;
}

bool Residency::HasStarved(const Applicant& applicant) {
  const bool has_room = CheckRoom(applicant).ok();
  const absl::MutexLock lock(state_.mutex);
  absl::Time& since = state_.sessions.at(applicant.id).starved_since;
  since = has_room ? std::min(since, absl::Now()) : absl::InfiniteFuture();
  return absl::Now() - since >= limits_.hold_time;
}

std::optional<Residency::Applicant> Residency::NextToWake() {
  const absl::MutexLock lock(state_.mutex);
  for (auto& [id, session] : state_.sessions) {
    session.yielding = false;  // ChooseEviction sets it again if it is still needed.
    if (!session.queue.WantsWake()) {
      std::erase(wake_queue_, id);
    } else if (std::ranges::find(wake_queue_, id) == wake_queue_.end()) {
      wake_queue_.push_back(id);
    }
  }
  if (wake_queue_.empty()) return std::nullopt;
  const SessionId id = wake_queue_.front();
  return Applicant{.id = id, .request = state_.sessions.at(id).request, .waking = true};
}

std::optional<SessionQueue::Position> Residency::MarkWoken(SessionId id,
                                                           const absl::Status& allocation) {
  const absl::MutexLock lock(state_.mutex);
  if (!allocation.ok()) Fail(id, allocation);
  SessionRecord& session = state_.sessions.at(id);
  if (!session.queue.WantsWake()) return std::nullopt;
  ++state_.wakes;
  session.starved_since = absl::InfiniteFuture();
  session.Notify();
  return session.queue.Wake();
}

bool Residency::OpenOne() {
  const std::optional<Applicant> applicant = NextToOpen();
  if (!applicant) return false;
  const absl::Status status = AdmitAndAllocate(*applicant);
  if (status.ok()) device_.Restart(applicant->id, applicant->request, applicant->position);

  const absl::MutexLock lock(state_.mutex);
  if (status.ok()) {
    SessionRecord& session = state_.sessions.at(applicant->id);
    session.opened = session.In(kOpening);  // It may have been cancelled or drained meanwhile.
    session.last_active = absl::Now();
    session.queue.Opened();
    session.Notify();
    return true;
  }
  // A cancelled session's memory comes free as soon as its last step ends, so try again then.
  const auto is_leaving = [this](const auto& entry) {
    return !entry.second.HasClient() && device_.IsResident(entry.first);
  };
  if (absl::IsResourceExhausted(status) && std::ranges::any_of(state_.sessions, is_leaving)) {
    return false;
  }
  Fail(applicant->id, status);
  return true;
}

std::optional<Residency::Applicant> Residency::NextToOpen() {
  const absl::MutexLock lock(state_.mutex);
  for (const auto& [id, session] : state_.sessions) {
    if (session.In(kOpening)) {
      return Applicant{.id = id, .request = session.request, .position = session.queue.position()};
    }
  }
  return std::nullopt;
}

absl::Status Residency::AdmitAndAllocate(const Applicant& applicant) {
  const Footprint footprint = device_.FootprintOf(applicant.request);
  RETURN_IF_ERROR(Admit(applicant, footprint));
  RETURN_IF_ERROR(Allocate(applicant));
  if (footprint.workspace > 0) return absl::OkStatus();
  // The workspace of a new size is known only now, and may take what was kept for others.
  return Admit(applicant, device_.FootprintOf(applicant.request));
}

absl::Status Residency::Admit(const Applicant& applicant, const Footprint& footprint) {
  const absl::MutexLock lock(state_.mutex);
  state_.sessions.at(applicant.id).footprint = footprint;
  auto [tenants, ids] = TenantsBesides(applicant.id);
  // The next session to wake is counted as if it had woken, so that a new one cannot take its room.
  for (size_t i = 0; i < ids.size() && !wake_queue_.empty(); ++i) {
    if (ids[i] == wake_queue_.front()) tenants[i].resident = tenants[i].busy = true;
  }
  return AdmitMemory(AsTenant(applicant.id), device_.FrameOf(applicant.request), tenants,
                     device_.Capacity(), absl::Now());
}

absl::Status Residency::Allocate(const Applicant& applicant) {
  while (!device_.IsResident(applicant.id)) {
    absl::Status status = CheckRoom(applicant);
    if (status.ok()) status = device_.Allocate(applicant.id, applicant.request, pause_);
    if (!absl::IsResourceExhausted(status)) return status;
    NoteFreedMemory();  // It may have failed part of the way.
    const std::optional<Eviction> eviction = ChooseEviction(applicant);
    if (!eviction) return status;
    Evict(*eviction, " to make room");
  }
  return absl::OkStatus();
}

absl::Status Residency::CheckRoom(const Applicant& applicant) {
  const absl::MutexLock lock(state_.mutex);
  const Tenant tenant = AsTenant(applicant.id);
  const size_t capacity = device_.Capacity();
  if (BytesWith(tenant, TenantsBesides(applicant.id).tenants) <= capacity) return absl::OkStatus();
  const Extent frame = device_.FrameOf(applicant.request);
  return absl::ResourceExhaustedError(absl::StrFormat(
      "a session of %dx%d needs %.1f MiB, and busy ones hold the %.1f MiB for sessions; try "
      "later, or use another replica",
      frame.width, frame.height, Mebibytes(BytesWith(tenant, {})), Mebibytes(capacity)));
}

std::optional<Residency::Eviction> Residency::ChooseEviction(const Applicant& applicant) {
  const absl::MutexLock lock(state_.mutex);
  const auto [tenants, ids] = TenantsBesides(applicant.id);
  const std::optional<size_t> chosen = ChooseToPark(tenants, applicant.waking, absl::Now());
  if (!chosen) return std::nullopt;
  SessionRecord& victim = state_.sessions.at(ids[*chosen]);
  // Steps that are in flight still use its memory. A later call finds them done.
  victim.yielding = victim.in_flight > 0;
  if (victim.yielding) return std::nullopt;
  Eviction eviction = MarkParked(ids[*chosen]);
  // Reusing the memory saves freeing and allocating it, which can take longer than a step.
  if (!eviction.has_output && victim.request.workload() == applicant.request.workload() &&
      victim.request.options.format == applicant.request.options.format) {
    eviction.reused_by = applicant.id;
  }
  return eviction;
}

void Residency::Evict(const Eviction& eviction, const char* reason) {
  if (eviction.reused_by) {
    device_.Transfer(eviction.id, *eviction.reused_by);
  } else {
    device_.Evict(eviction.id, /*keep_frames=*/eviction.has_output);
    NoteFreedMemory();
  }
  LOG(INFO) << "Session " << eviction.name << " parked" << reason;
}

Residency::Eviction Residency::MarkParked(SessionId id) {
  SessionRecord& session = state_.sessions.at(id);
  session.queue.Park();
  session.steps = 0;
  ++state_.parks;
  return {.id = id, .name = session.request.name, .has_output = session.queue.Front().has_value()};
}

void Residency::Fail(SessionId id, const absl::Status& status) {
  SessionRecord& session = state_.sessions.at(id);
  session.queue.Fail(status);
  if (absl::IsInternal(status)) state_.LoseDevice(status);
  session.Notify();
}

Tenant Residency::AsTenant(SessionId id) const {
  const SessionRecord& session = state_.sessions.at(id);
  // The stream of a session that has ended may still be reading its frames. Reporting it as busy
  // and at the start of its turn keeps it from being evicted before the stream lets go.
  const bool ended = session.In(kEnded);
  // A frame rate pins a session's memory only while the session uses it.
  const bool lapsed = session.In(kParked) ||
                      (session.Idle() && absl::Now() - session.last_active >= limits_.hold_time);
  return {.workload = session.request.workload(),
          .footprint = session.footprint,
          .real_time = session.RealTime() && !lapsed,
          .resident = device_.IsResident(id),
          .busy = ended || session.Busy(),
          .has_output = session.queue.Front().has_value(),
          .last_active = session.last_active,
          .steps = ended ? 0 : session.steps};
}

Residency::Tenants Residency::TenantsBesides(SessionId excluded) const {
  Tenants result;
  for (const auto& [id, session] : state_.sessions) {
    if (id == excluded || (!device_.IsResident(id) && !session.In(kParked))) continue;
    result.tenants.push_back(AsTenant(id));
    result.ids.push_back(id);
  }
  return result;
}

}  // namespace vaestream
