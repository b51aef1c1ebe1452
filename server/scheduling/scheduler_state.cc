#include "server/scheduling/scheduler_state.h"

#include <utility>

namespace vaestream {

double SchedulerState::ReservedCompute() const {
  double reserved = 0;
  for (const auto& [id, session] : sessions) {
    if (!session.RealTime() || session.In(SessionQueue::State::kEnded)) continue;
    reserved +=
        absl::FDivDuration(costs.Estimate(session.request.workload()), *session.account.period);
  }
  return reserved;
}

void SchedulerState::LoseDevice(const absl::Status& status) {
  refusal = absl::UnavailableError("the server's device has failed");
  for (auto& [id, session] : sessions) {
    session.queue.Fail(absl::InternalError(status.message()));
    session.Notify();
  }
  if (on_fatal) std::exchange(on_fatal, nullptr)(status);
}

}  // namespace vaestream
