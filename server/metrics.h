// The server's Prometheus metrics; docs/operations.md lists them. Thread-safe. Label values are
// the operator's model names and fixed words, never a client's text.
#ifndef VAESTREAM_SERVER_METRICS_H_
#define VAESTREAM_SERVER_METRICS_H_

#include <functional>
#include <memory>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "server/scheduling/scheduler.h"
#include "server/served_model.h"

namespace vaestream {

class Metrics {
 public:
  // `models` are those of the scheduler's decoders. The first three must outlive the metrics, and
  // `dropped_logs` may be empty.
  static std::unique_ptr<Metrics> Create(std::span<const ServedModel> models,
                                         const Scheduler& scheduler, const Limits& limits,
                                         std::function<int64_t()> dropped_logs);

  virtual ~Metrics() = default;

  // Serves /metrics over HTTP at HOST:PORT until destroyed. Returns the port that was bound.
  virtual absl::StatusOr<int> Expose(const std::string& address) = 0;

  virtual void Opened(const SessionRequest& request) = 0;
  virtual void Sent(int model, const Output& output) = 0;
  // A call that ends without having been `opened` is a refusal.
  virtual void Ended(bool opened, absl::StatusCode code) = 0;
};

}  // namespace vaestream

#endif  // VAESTREAM_SERVER_METRICS_H_
