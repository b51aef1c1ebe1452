// Shares one device among the sessions of its decoders. Thread-safe.
//
// This class admits sessions, gives each client a Handle, and runs three threads:
//
//   - The decode thread is the only one that uses the decoders. It alternates between Residency,
//     which shares out the device's memory, and Dispatcher, which launches steps.
//   - The completion thread waits for the launched steps to finish, so that the decode thread can
//     queue the next one while frames are downloaded and sent.
//   - The watch thread gives the device up if those two stop, and returns freed host memory.
//
// They and the clients meet in SchedulerState, under its one lock.
#ifndef VAESTREAM_SERVER_SCHEDULING_SCHEDULER_H_
#define VAESTREAM_SERVER_SCHEDULING_SCHEDULER_H_

#include <functional>
#include <memory>
#include <optional>
#include <thread>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "decoder/runtime/decoder.h"
#include "server/scheduling/admission.h"
#include "server/scheduling/device_sessions.h"
#include "server/scheduling/dispatcher.h"
#include "server/scheduling/host_memory.h"
#include "server/scheduling/residency.h"
#include "server/scheduling/scheduler_state.h"
#include "server/scheduling/session_queue.h"
#include "server/scheduling/session_request.h"
#include "server/scheduling/step_costs.h"

namespace vaestream {

class Scheduler {
 public:
  struct Stats {
    // Sessions by state. Those that are waking wait for memory.
    int opening = 0, active = 0, idle = 0, parked = 0, waking = 0;
    double reserved_compute = 0;  // A share of the device's time.
    int64_t parks = 0, wakes = 0;
    HostUse host;
  };

  // A snapshot of a session, for its client.
  struct View {
    bool opened = false;    // It was admitted and given memory.
    bool draining = false;  // The server is shutting down, and has closed its input.
    bool wants_input = false;
    std::optional<Output> output;  // The oldest that has not been popped.
    std::optional<absl::Status> end;
  };

  // A client's hold on its session; see SessionQueue for the methods. Dropping it cancels the
  // session and frees its memory. Thread-safe, and must not outlive the scheduler.
  class Handle {
   public:
    Handle(SchedulerState& state, SessionId id) : state_(state), id_(id) {}
    Handle(const Handle&) = delete;
    Handle& operator=(const Handle&) = delete;
    ~Handle();

    View Look() const;
    void PushChunk(int64_t first_latent, std::vector<PackedLatent> latents);
    void PushReset();
    void FinishInput();
    void CloseInput(absl::Status status);
    void Pop();

   private:
    SessionRecord& session() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(state_.mutex) {
      return state_.sessions.at(id_);
    }
    // Restarts the session's idle time, and wakes the decode thread.
    void MarkActive() ABSL_EXCLUSIVE_LOCKS_REQUIRED(state_.mutex);

    SchedulerState& state_;
    const SessionId id_;
  };

  // The decoders share one backend and have no sessions; `costs` covers each of them.
  // `on_fatal` is called once, under the lock, if the device is lost. Every session then fails.
  Scheduler(std::vector<Decoder*> decoders, const Limits& limits, StepCosts costs,
            std::function<void(const absl::Status&)> on_fatal);
  Scheduler(const Scheduler&) = delete;
  Scheduler& operator=(const Scheduler&) = delete;
  ~Scheduler();

  // Does not block: the outcome shows in the View. `on_change` is called whenever the View may have
  // changed by itself. It runs under the scheduler's lock, so it must only hand the news on.
  std::unique_ptr<Handle> Open(SessionRequest request, std::function<void()> on_change);

  // Refuses new sessions, and ends the others with UNAVAILABLE once their queued work is done.
  void Drain();

  Stats stats() const;

 private:
  // Checks every limit but the device's memory, which is left to Residency.
  absl::Status Admit(const SessionRecord& newcomer) const ABSL_SHARED_LOCKS_REQUIRED(state_.mutex);
  void RunDecodeThread() ABSL_LOCKS_EXCLUDED(state_.mutex);
  // For the decode thread, in the middle of opening or waking a session.
  void LaunchDueSteps() ABSL_LOCKS_EXCLUDED(state_.mutex);
  void RunWatchThread() ABSL_LOCKS_EXCLUDED(state_.mutex);
  // Blocks until every record is gone, and then tells the threads to return.
  void StopThreads() ABSL_LOCKS_EXCLUDED(state_.mutex);

  const Limits limits_;
  SchedulerState state_;
  DeviceSessions device_;
  Residency residency_;
  Dispatcher dispatcher_;
  std::thread decode_thread_;
  std::thread completion_thread_;
  std::thread watch_thread_;
};

}  // namespace vaestream

#endif  // VAESTREAM_SERVER_SCHEDULING_SCHEDULER_H_
