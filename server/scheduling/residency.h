// Shares out the device's memory: opens, parks, wakes, expires and closes sessions, as admission.h
// decides. Only the decode thread may use it.
//
// Each action is decided under the lock, carried out on the device without it, and then recorded
// under it. Clients may push, take or cancel in between, but no record can be removed, and no step
// can start except in `pause`, because only the decode thread does those things.
#ifndef VAESTREAM_SERVER_SCHEDULING_RESIDENCY_H_
#define VAESTREAM_SERVER_SCHEDULING_RESIDENCY_H_

#include <deque>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "server/scheduling/admission.h"
#include "server/scheduling/device_sessions.h"
#include "server/scheduling/scheduler_state.h"

namespace vaestream {

class Residency {
 public:
  // `pause` is called without the lock, many times while a session is planned and allocated.
  Residency(SchedulerState& state, DeviceSessions& device, const Limits& limits,
            std::function<void()> pause)
      : state_(state), device_(device), limits_(limits), pause_(std::move(pause)) {}

  // Closes one session, or else parks, wakes and opens at most one each. It does so little at a
  // time so that a burst of opens or closes cannot starve the running sessions of steps. False if
  // there was nothing to do.
  bool Update() ABSL_LOCKS_EXCLUDED(state_.mutex);

  // Whether a later Update has freed memory to give back to the system.
  bool HasMemoryToRelease() const { return release_at_ != absl::InfiniteFuture(); }

 private:
  // A session that needs memory.
  struct Applicant {
    SessionId id = 0;
    SessionRequest request;
    SessionQueue::Position position;  // Where it opens.
    bool waking = false;              // Otherwise it is opening.
  };

  // A session that is marked as parked, and whose memory is still to be released.
  struct Eviction {
    SessionId id = 0;
    std::string name;
    bool has_output = false;             // Which its client has yet to take.
    std::optional<SessionId> reused_by;  // Takes over the memory, which is then not freed.
  };

  // The sessions that are resident or parked, as admission.h takes them.
  struct Tenants {
    std::vector<Tenant> tenants;
    std::vector<SessionId> ids;
  };

  // These four return whether they did anything.
  bool CloseOne() ABSL_LOCKS_EXCLUDED(state_.mutex);
  bool ParkOneIdle() ABSL_LOCKS_EXCLUDED(state_.mutex);
  bool WakeOne() ABSL_LOCKS_EXCLUDED(state_.mutex);
  bool OpenOne() ABSL_LOCKS_EXCLUDED(state_.mutex);

  void NoteFreedMemory();
  // Gives freed device memory back once its time has come, unless that could delay a session.
  void ReleaseIfDue() ABSL_LOCKS_EXCLUDED(state_.mutex);

  // Removes the records of abandoned sessions, of which at most one holds memory, and returns that.
  std::optional<SessionId> RemoveAbandoned() ABSL_LOCKS_EXCLUDED(state_.mutex);
  // Ends the sessions that have been idle too long, until it finds one that is only to be parked.
  std::optional<Eviction> ExpireIdle() ABSL_LOCKS_EXCLUDED(state_.mutex);
  std::optional<Applicant> NextToWake() ABSL_LOCKS_EXCLUDED(state_.mutex);
  // Whether the device has refused it, for Limits::hold_time, memory that no session holds.
  bool HasStarved(const Applicant& applicant) ABSL_LOCKS_EXCLUDED(state_.mutex);
  // Returns where the session goes on, unless `allocation` failed or it has ended meanwhile.
  std::optional<SessionQueue::Position> MarkWoken(SessionId id, const absl::Status& allocation)
      ABSL_LOCKS_EXCLUDED(state_.mutex);
  std::optional<Applicant> NextToOpen() ABSL_LOCKS_EXCLUDED(state_.mutex);

  absl::Status AdmitAndAllocate(const Applicant& applicant) ABSL_LOCKS_EXCLUDED(state_.mutex);
  absl::Status Admit(const Applicant& applicant, const Footprint& footprint)
      ABSL_LOCKS_EXCLUDED(state_.mutex);
  // Makes the session resident, evicting others as needed.
  absl::Status Allocate(const Applicant& applicant) ABSL_LOCKS_EXCLUDED(state_.mutex);
  // RESOURCE_EXHAUSTED unless it fits beside the sessions that are resident now.
  absl::Status CheckRoom(const Applicant& applicant) ABSL_LOCKS_EXCLUDED(state_.mutex);
  std::optional<Eviction> ChooseEviction(const Applicant& applicant)
      ABSL_LOCKS_EXCLUDED(state_.mutex);
  // `reason` ends the line in the log.
  void Evict(const Eviction& eviction, const char* reason) ABSL_LOCKS_EXCLUDED(state_.mutex);

  Eviction MarkParked(SessionId id) ABSL_EXCLUSIVE_LOCKS_REQUIRED(state_.mutex);
  void Fail(SessionId id, const absl::Status& status) ABSL_EXCLUSIVE_LOCKS_REQUIRED(state_.mutex);
  Tenant AsTenant(SessionId id) const ABSL_SHARED_LOCKS_REQUIRED(state_.mutex);
  Tenants TenantsBesides(SessionId excluded) const ABSL_SHARED_LOCKS_REQUIRED(state_.mutex);

  SchedulerState& state_;
  DeviceSessions& device_;
  const Limits limits_;
  const std::function<void()> pause_;
  std::deque<SessionId> wake_queue_;  // Parked sessions with work, in the order they get memory.
  absl::Time release_at_ = absl::InfiniteFuture();
};

}  // namespace vaestream

#endif  // VAESTREAM_SERVER_SCHEDULING_RESIDENCY_H_
