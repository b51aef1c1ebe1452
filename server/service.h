// The core of the server, with no transport: its models, their scheduler, authorization and
// metrics. A transport holds one Service, and starts a Conversation with it for each call.
#ifndef VAESTREAM_SERVER_SERVICE_H_
#define VAESTREAM_SERVER_SERVICE_H_

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "decoder/runtime/decoder.h"
#include "server/metrics.h"
#include "server/scheduling/admission.h"
#include "server/scheduling/scheduler.h"
#include "server/security.h"

namespace vaestream {

struct ServedModel {
  std::string name;
  Decoder* decoder = nullptr;
  std::string digest;  // If set, the server does not start with other weights.
};

// Thread-safe.
class Service {
 public:
  struct Options {
    SecurityFiles security;
    Limits limits;
    std::vector<Extent> warm_up;  // Frame sizes; see WarmUp.
    // Called once, on one of the scheduler's threads and under its lock, if the device is lost.
    std::function<void(const absl::Status&)> on_fatal;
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

 private:
  Service(std::vector<ServedModel> models, Options options, Security security, StepCosts costs);

  const std::vector<ServedModel> models_;
  const Limits limits_;
  const Security security_;
  Scheduler scheduler_;
  const std::unique_ptr<Metrics> metrics_;  // Last, since a scrape reads the scheduler.
};

}  // namespace vaestream

#endif  // VAESTREAM_SERVER_SERVICE_H_
