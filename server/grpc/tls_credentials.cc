#include "server/grpc/tls_credentials.h"

#include <utility>

#include "grpc/credentials.h"
#include "grpc/grpc_security.h"

namespace vaestream {
namespace {

// gRPC calls Fetch before each handshake, one call at a time. It keeps the last keys that worked if
// the new ones do not, as when a certificate has been replaced and its key has not yet.
struct KeySource {
  static grpc_ssl_certificate_config_reload_status Fetch(
      void* source, grpc_ssl_server_certificate_config** config) {
    auto& [security, given] = *static_cast<KeySource*>(source);
    const std::shared_ptr<const Security::Contents> keys = security.contents();
    if (std::exchange(given, keys) == keys) return GRPC_SSL_CERTIFICATE_CONFIG_RELOAD_UNCHANGED;
    const grpc_ssl_pem_key_cert_pair pair = {keys->key.c_str(), keys->certificate.c_str()};
    *config = grpc_ssl_server_certificate_config_create(
        keys->client_ca.empty() ? nullptr : keys->client_ca.c_str(), &pair, 1);
    return GRPC_SSL_CERTIFICATE_CONFIG_RELOAD_NEW;
  }

  Security security;
  std::shared_ptr<const Security::Contents> given;
};

class RotatingCredentials final : public grpc::ServerCredentials {
 public:
  RotatingCredentials(std::unique_ptr<KeySource> source,
                      grpc_ssl_client_certificate_request_type clients)
      : ServerCredentials(grpc_ssl_server_credentials_create_with_options(
            grpc_ssl_server_credentials_create_options_using_config_fetcher(
                clients, KeySource::Fetch, source.get()))),
        source_(std::move(source)) {}

 private:
  const std::unique_ptr<KeySource> source_;
};

}  // namespace

std::shared_ptr<grpc::ServerCredentials> CredentialsOf(const Security& security) {
  const std::shared_ptr<const Security::Contents> keys = security.contents();
  if (keys->key.empty()) return grpc::InsecureServerCredentials();
  return std::make_shared<RotatingCredentials>(
      std::make_unique<KeySource>(security),
      keys->client_ca.empty() ? GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE
                              : GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
}

}  // namespace vaestream
