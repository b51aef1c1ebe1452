#ifndef VAESTREAM_SERVER_GRPC_PORT_H_
#define VAESTREAM_SERVER_GRPC_PORT_H_

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "grpcpp/server.h"
#include "grpcpp/server_builder.h"
#include "server/security.h"

namespace vaestream {

// The "HOST:" of a valid HOST:PORT.
absl::StatusOr<std::string> HostOf(const std::string& listen);

// A gRPC server on one address, with the standard health service. Until Open has succeeded, the
// other methods do nothing.
class Port {
 public:
  // Serves what `builder` has registered at HOST:PORT, with TLS if `security` has a key.
  absl::Status Open(grpc::ServerBuilder& builder, const std::string& listen,
                    const Security& security);

  // HOST:PORT, with the port that was bound.
  const std::string& address() const { return address_; }

  // Health checks answer NOT_SERVING from now on.
  void FailHealth() const;
  // Takes no more calls, cancels those that last longer than `grace`, and waits for all to end.
  void Shutdown(absl::Duration grace) const;

 private:
  std::shared_ptr<grpc::ServerCredentials> credentials_;
  std::unique_ptr<grpc::Server> server_;
  std::string address_;
};

}  // namespace vaestream

#endif  // VAESTREAM_SERVER_GRPC_PORT_H_
