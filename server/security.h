// The server's keys and token.
#ifndef VAESTREAM_SERVER_SECURITY_H_
#define VAESTREAM_SERVER_SECURITY_H_

#include <array>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace vaestream {

// Paths; an empty one turns its feature off.
struct SecurityFiles {
  std::string certificate;  // The server's chain, as PEM.
  std::string key;
  std::string client_ca;  // Clients must show a certificate that one of these has signed.
  std::string token;      // Whitespace round the token is ignored.
};

class Security {
 public:
  // Errors name the file. A setting that would leave the server more open than it seems, such as an
  // empty token or a client CA without TLS, is an error.
  static absl::StatusOr<Security> Load(const SecurityFiles& files);

  // The files' contents, or empty.
  const std::string& certificate() const { return certificate_; }
  const std::string& key() const { return key_; }
  const std::string& client_ca() const { return client_ca_; }

  // `authorization` is that metadata's value, or empty. UNAUTHENTICATED unless it is "Bearer " and
  // the token, or there is no token. The time taken tells nothing of the token.
  absl::Status Authorize(std::string_view authorization) const;

 private:
  std::string certificate_, key_, client_ca_;
  std::optional<std::array<unsigned char, 32>> token_digest_;
};

}  // namespace vaestream

#endif  // VAESTREAM_SERVER_SECURITY_H_
