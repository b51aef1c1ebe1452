// All that the scheduler's threads and its clients' threads share, and the one lock that guards it.
//
// The lock is only ever taken for a scope, and never held while the device is used. Code that needs
// a session across two such scopes keeps its SessionId, not a pointer to its record, so that
// clang's -Wthread-safety sees every access.
#ifndef VAESTREAM_SERVER_SCHEDULING_SCHEDULER_STATE_H_
#define VAESTREAM_SERVER_SCHEDULING_SCHEDULER_STATE_H_

#include <cstdint>
#include <functional>
#include <map>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "decoder/runtime/decoder.h"
#include "server/scheduling/session_queue.h"
#include "server/scheduling/session_request.h"
#include "server/scheduling/step_costs.h"
#include "server/scheduling/turns.h"

namespace vaestream {

// A session's part of the host's memory; see host_memory.h.
struct HostClaim {
  enum class Loan : uint8_t {
    kNeedless,
    kWanted,
    kHeld,
    kSpent,  // It has had its turn, and gives the loan back once those latents are decoded.
  };

  size_t reserved = 0;
  size_t loan_bytes = 0;
  Loan loan = Loan::kNeedless;
  absl::Time wanted_since;
  size_t received = 0;  // Bytes of latents, under the present loan.

  bool HasRoomForChunk() const { return loan == Loan::kNeedless || loan == Loan::kHeld; }
  void Receive(size_t bytes) {
    received += bytes;
    if (loan == Loan::kHeld && received >= loan_bytes / 8) loan = Loan::kSpent;
  }
};

// The scheduler's bookkeeping for one session. Its device memory is in DeviceSessions.
struct SessionRecord {
  SessionRequest request;
  std::function<void()> on_change;  // Empty once the client has dropped its handle.
  SessionQueue queue;
  Turns::Account account;
  absl::Time last_active;
  HostClaim host;
  Footprint footprint;
  bool opened = false;    // It was admitted and given memory.
  bool draining = false;  // The server, not the client, closed its input.
  bool warm = false;      // It has finished a whole step.
  bool yielding = false;  // It starts nothing more, so that it can be evicted.
  int in_flight = 0;      // Its tasks that have started and not yet completed.
  int64_t steps = 0;      // Started since it last became resident.
  // When it first failed to wake although the other sessions left it room.
  absl::Time starved_since = absl::InfiniteFuture();

  void Notify() const {
    if (on_change) on_change();
  }
  bool In(SessionQueue::State state) const { return queue.state() == state; }
  bool HasClient() const { return on_change != nullptr; }
  // Whether neither its client nor the device can still be using its memory.
  bool Abandoned() const { return !HasClient() && in_flight == 0; }
  bool Busy() const { return in_flight > 0 || queue.CanStart(); }
  // Whether the server has nothing to do for it until its client sends or reads.
  bool Idle() const {
    return opened && !In(SessionQueue::State::kEnded) && !Busy() && !queue.WantsWake();
  }
  bool RealTime() const { return account.period.has_value(); }
};

// What the two threads that use the device have done, for the Watchdog.
struct DeviceProgress {
  int64_t decode_rounds = 0;
  bool decode_thread_waits = false;  // For work.
  int64_t batches_taken = 0;
  int64_t batches_completed = 0;
  absl::Duration work_in_flight;  // The estimated cost of the batches between those two.
};

struct SchedulerState {
  // The share of the device's time that the frame rates of open sessions reserve.
  double ReservedCompute() const ABSL_SHARED_LOCKS_REQUIRED(mutex);
  // Fails every session, refuses new ones, and calls `on_fatal` the first time.
  void LoseDevice(const absl::Status& status) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex);

  mutable absl::Mutex mutex;
  StepCosts costs ABSL_GUARDED_BY(mutex);
  std::function<void(const absl::Status&)> on_fatal ABSL_GUARDED_BY(mutex);
  // Oldest first. Any thread adds records, but only the decode thread removes them.
  std::map<SessionId, SessionRecord> sessions ABSL_GUARDED_BY(mutex);
  SessionId next_id ABSL_GUARDED_BY(mutex) = 0;
  Turns turns ABSL_GUARDED_BY(mutex);
  absl::Status refusal ABSL_GUARDED_BY(mutex);  // If an error, what new sessions get.
  int64_t parks ABSL_GUARDED_BY(mutex) = 0;
  int64_t wakes ABSL_GUARDED_BY(mutex) = 0;
  DeviceProgress progress ABSL_GUARDED_BY(mutex);
  bool changed ABSL_GUARDED_BY(mutex) = false;  // The decode thread should look for work again.
  bool stopping ABSL_GUARDED_BY(mutex) = false;
};

}  // namespace vaestream

#endif  // VAESTREAM_SERVER_SCHEDULING_SCHEDULER_STATE_H_
