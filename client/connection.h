// Finds servers and connects to them.
#ifndef VAESTREAM_CLIENT_CONNECTION_H_
#define VAESTREAM_CLIENT_CONNECTION_H_

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "vaestream/v1/decoder.pb.h"

namespace grpc {
class Channel;
class ChannelCredentials;
class Status;
}  // namespace grpc

namespace vaestream::client {

// A plaintext channel to "HOST:PORT" or any other gRPC target, with gRPC's default message limits.
// It connects on first use. Loopback addresses bypass any HTTP proxy that the environment names.
//
// During a call it pings a server that has been silent for 10 s, and gives up 10 s later.
std::shared_ptr<grpc::Channel> Connect(const std::string& address);

// DEADLINE_EXCEEDED if the server takes more than 10 s.
absl::StatusOr<std::vector<v1::Model>> ListModels(const std::shared_ptr<grpc::Channel>& channel);

absl::Status FromGrpc(const grpc::Status& status);

// Replicas::Create reads the files, and each new connection reads them again, so that they can be
// rotated. While one is unusable, the last good ones stay in use.
struct ConnectionOptions {
  bool tls = false;       // Any of the three PEM files implies it.
  std::string ca_file;    // What signed the servers' certificates; by default, the system's roots.
  std::string cert_file;  // This client's certificate and key, for mutual TLS.
  std::string key_file;
  std::string token_file;  // Sent as "authorization: Bearer TOKEN". Needs TLS, except on loopback.
};

struct Replica {
  std::string address;  // A gRPC target.
  std::string name;     // The HOST:PORT that gave it, if that has several addresses.
};

// Servers that may stand in for one another. Thread-safe; sessions that share it are spread evenly.
class Replicas {
 public:
  // `addresses` is a comma-separated list of HOST:PORT or other gRPC targets. Each address of a
  // HOST is a replica, and its certificate must name HOST. Connects to nothing yet.
  static absl::StatusOr<std::shared_ptr<Replicas>> Create(const std::string& addresses,
                                                          const ConnectionOptions& options = {});

  // Looks the names up again, and gives every replica in the order to try them: those never tried
  // as they were listed, a name's addresses shuffled, and then the one tried longest ago. Where a
  // name has both kinds, its IPv6 addresses come last, being most likely the same servers.
  std::vector<Replica> LookUp();

  // A new channel like Connect's, with the credentials. It counts as a try.
  std::shared_ptr<grpc::Channel> Connect(const Replica& replica);

  // The models of the first replica that answers. Errors name the addresses.
  absl::StatusOr<std::vector<v1::Model>> ListModels() const;

 private:
  Replicas() = default;

  struct Credentials {
    std::shared_ptr<grpc::ChannelCredentials> channel;
    std::string token;
  };

  static absl::StatusOr<Credentials> ReadCredentials(const ConnectionOptions& options);
  std::shared_ptr<grpc::Channel> Dial(const Replica& replica) const;

  std::vector<std::string> entries_;
  ConnectionOptions options_;

  mutable absl::Mutex mutex_;
  mutable Credentials credentials_ ABSL_GUARDED_BY(mutex_);  // The last that could be read.
  uint64_t tries_ ABSL_GUARDED_BY(mutex_) = 0;
  std::map<std::string, uint64_t> last_try_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace vaestream::client

#endif  // VAESTREAM_CLIENT_CONNECTION_H_
