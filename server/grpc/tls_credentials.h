#ifndef VAESTREAM_SERVER_GRPC_TLS_CREDENTIALS_H_
#define VAESTREAM_SERVER_GRPC_TLS_CREDENTIALS_H_

#include <memory>

#include "grpcpp/security/server_credentials.h"
#include "server/security.h"

namespace vaestream {

// TLS with the keys that `security` has at each handshake, or plaintext if it has none. The result
// must outlive the server, and serves only one port.
std::shared_ptr<grpc::ServerCredentials> CredentialsOf(const Security& security);

}  // namespace vaestream

#endif  // VAESTREAM_SERVER_GRPC_TLS_CREDENTIALS_H_
