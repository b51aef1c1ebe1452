#ifndef VAESTREAM_SERVER_GRPC_TIMER_H_
#define VAESTREAM_SERVER_GRPC_TIMER_H_

#include <algorithm>
#include <functional>
#include <memory>
#include <optional>
#include <utility>

#include "absl/time/time.h"
#include "grpc/event_engine/event_engine.h"

namespace vaestream {

using EventEngine = grpc_event_engine::experimental::EventEngine;

// Runs a callback once, later, on one of gRPC's threads. Not thread-safe.
class Timer {
 public:
  explicit Timer(std::shared_ptr<EventEngine> engine) : engine_(std::move(engine)) {}
  Timer(const Timer&) = delete;
  Timer& operator=(const Timer&) = delete;
  ~Timer() { Cancel(); }

  // A delay of more than a day, which might overflow gRPC's clock, is cut to one.
  void Start(absl::Duration delay, std::function<void()> callback) {
    Cancel();
    task_ = engine_->RunAfter(absl::ToChronoNanoseconds(std::min(delay, absl::Hours(24))),
                              std::move(callback));
  }

  // Does not wait for a callback that is already on its way, so that must own what it uses.
  void Cancel() {
    if (task_) engine_->Cancel(*std::exchange(task_, std::nullopt));
  }

 private:
  const std::shared_ptr<EventEngine> engine_;
  std::optional<EventEngine::TaskHandle> task_;
};

}  // namespace vaestream

#endif  // VAESTREAM_SERVER_GRPC_TIMER_H_
