// Puts a Service on the network with gRPC: vaestream.v1, standard health and reflection.
#ifndef VAESTREAM_SERVER_GRPC_SERVER_H_
#define VAESTREAM_SERVER_GRPC_SERVER_H_

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "decoder/runtime/decoder.h"
#include "server/scheduling/admission.h"
#include "server/scheduling/scheduler.h"
#include "server/security.h"
#include "server/service.h"

namespace vaestream {

struct ServerOptions {
  std::string listen = "127.0.0.1:0";  // HOST:PORT; port 0 picks a free one.
  std::string model_name;              // For a server of one decoder.
  // Further HOST:PORTs, both plaintext and off if empty: gRPC health alone, and Prometheus.
  std::string probe_listen;
  std::string metrics_listen;
  SecurityFiles security;
  Limits limits;
  // Frame sizes that each model runs and times before the server listens. By default 832x480 on a
  // GPU that has room for it, and otherwise the smallest that the model takes.
  std::vector<Extent> warm_up;
  // How long sessions have to finish their queued work when the server stops.
  absl::Duration drain_time = absl::Seconds(10);
  // Called once, from another thread, if the device is lost. Health has failed by then. It must
  // not block, and the server should be destroyed soon after.
  std::function<void(const absl::Status&)> on_fatal;
  // The metadata in which a balancer names the client, for Limits::client_sessions. A call without
  // it counts against its peer's IP address.
  std::string client_header;
  std::string build;                      // See Fingerprint.
  std::function<int64_t()> dropped_logs;  // For the metric, if the log can drop lines.
};

// Serves from Start until it is destroyed, which drains it.
class Server {
 public:
  // `decoder` must outlive the server, which has the sole use of it.
  static absl::StatusOr<std::unique_ptr<Server>> Start(Decoder& decoder, ServerOptions options);
  // The same for several models, whose decoders share one backend.
  static absl::StatusOr<std::unique_ptr<Server>> Start(std::vector<ServedModel> models,
                                                       ServerOptions options);

  virtual ~Server() = default;

  // HOST:PORT, with the port that was bound.
  virtual const std::string& address() const = 0;
  // The same for the further ports; empty if they are off.
  virtual const std::string& probe_address() const = 0;
  virtual const std::string& metrics_address() const = 0;

  virtual Scheduler::Stats stats() const = 0;
};

}  // namespace vaestream

#endif  // VAESTREAM_SERVER_GRPC_SERVER_H_
