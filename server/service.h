// The core of the server, with no transport: its models, their scheduler, authorization and
// metrics. A transport holds one Service, and starts a Conversation with it for each call.
#ifndef VAESTREAM_SERVER_SERVICE_H_
#define VAESTREAM_SERVER_SERVICE_H_

#include <functional>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "decoder/runtime/decoder.h"
#include "server/metrics.h"
#include "server/scheduling/admission.h"
#include "server/scheduling/scheduler.h"
#include "server/security.h"
#include "server/served_model.h"

namespace vaestream {

// Thread-safe.
class Service {
 public:
  struct Options {
    SecurityFiles security;
    Limits limits;
    std::vector<Extent> warm_up;  // Frame sizes; see WarmUp.
    // Called once, on one of the scheduler's threads and under its lock, if the device is lost.
    std::function<void(const absl::Status&)> on_fatal;
    std::string build;                      // See Fingerprint.
    std::function<int64_t()> dropped_logs;  // For the metric, if the log can drop lines.
  };

  // Checks the models, reads the keys and warms the decoders up. They must share one backend and
  // outlive the service, which has the sole use of them.
  static absl::StatusOr<std::unique_ptr<Service>> Create(std::vector<ServedModel> models,
                                                         Options options);

  std::span<const ServedModel> models() const { return models_; }
  const Limits& limits() const { return limits_; }
  const Security& security() const { return security_; }
  Scheduler& scheduler() { return scheduler_; }
  Metrics& metrics() { return *metrics_; }

  // What a call that sends this `authorization`, or none if it is empty, may list. A refusal is
  // counted in the metrics.
  absl::StatusOr<std::span<const ServedModel>> ListModels(std::string_view authorization);

  // As Scheduler::Drain, and also tells the calls that have no session yet.
  void Drain();
  bool draining() const;
  // Has Drain call `listener`, on any thread and under a lock, until it is removed.
  void AddDrainListener(const std::function<void()>* listener);
  void RemoveDrainListener(const std::function<void()>* listener);

 private:
  Service(std::vector<ServedModel> models, Options options, Security security, StepCosts costs);

  const std::vector<ServedModel> models_;
  const Limits limits_;
  const Security security_;
  mutable absl::Mutex mutex_;
  bool draining_ ABSL_GUARDED_BY(mutex_) = false;
  std::set<const std::function<void()>*> drain_listeners_ ABSL_GUARDED_BY(mutex_);
  Scheduler scheduler_;
  const std::unique_ptr<Metrics> metrics_;  // Last, since a scrape reads the scheduler.
};

}  // namespace vaestream

#endif  // VAESTREAM_SERVER_SERVICE_H_
