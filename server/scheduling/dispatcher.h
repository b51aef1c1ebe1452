// Shares out the device's time: forms batches in the order that turns.h decides, launches them, and
// hands their results to the sessions.
#ifndef VAESTREAM_SERVER_SCHEDULING_DISPATCHER_H_
#define VAESTREAM_SERVER_SCHEDULING_DISPATCHER_H_

#include <deque>
#include <optional>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "server/scheduling/device_sessions.h"
#include "server/scheduling/scheduler_state.h"
#include "server/scheduling/turns.h"

namespace vaestream {

class Dispatcher {
 public:
  Dispatcher(SchedulerState& state, DeviceSessions& device) : state_(state), device_(device) {}

  // For the decode thread: whether a real-time session has a step whose period has begun.
  bool HasDueStep() ABSL_LOCKS_EXCLUDED(state_.mutex);
  // For the decode thread: queues the next batch on the device. False if none should start now.
  bool LaunchBatch() ABSL_LOCKS_EXCLUDED(state_.mutex);

  // For the completion thread: blocks until a batch has been launched and has finished. False once
  // the scheduler is stopping.
  bool CompleteBatch() ABSL_LOCKS_EXCLUDED(state_.mutex);

 private:
  struct Batch {
    int model = 0;
    bool due = false;  // Its sessions are in Turns::Lane::kDue.
    std::vector<SessionTask> tasks;
    absl::Duration cost;  // As estimated.
  };

  // The work that could start now, best first. A bid's id is its session's.
  std::vector<Turns::Bid> RankBids(absl::Time now) ABSL_EXCLUSIVE_LOCKS_REQUIRED(state_.mutex);
  std::optional<Batch> TakeBatch() ABSL_LOCKS_EXCLUDED(state_.mutex);
  // Takes the tasks of the oldest batch, which still counts as in flight. None when stopping.
  std::vector<SessionTask> AwaitLaunch() ABSL_LOCKS_EXCLUDED(state_.mutex);
  // `step_time` is the session's share of its batch's time, if that says what a step costs.
  void Deliver(SessionId id, const absl::StatusOr<StepResult>& result,
               std::optional<absl::Duration> step_time) ABSL_EXCLUSIVE_LOCKS_REQUIRED(state_.mutex);

  SchedulerState& state_;
  DeviceSessions& device_;
  std::deque<Batch> in_flight_ ABSL_GUARDED_BY(state_.mutex);
};

}  // namespace vaestream

#endif  // VAESTREAM_SERVER_SCHEDULING_DISPATCHER_H_
