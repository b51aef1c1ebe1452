// The server's keys and token.
#ifndef VAESTREAM_SERVER_SECURITY_H_
#define VAESTREAM_SERVER_SECURITY_H_

#include <array>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace vaestream {

// Paths; an empty one turns its feature off.
struct SecurityFiles {
  std::string certificate;  // The server's chain, as PEM.
  std::string key;
  std::string client_ca;  // Clients must show a certificate that one of these has signed.
  std::string token;      // A token on each line; whitespace round them is ignored.
};

// Thread-safe, and copies share their state. The files are read again when they are needed, at most
// once a second, so that they can be rotated. While one is unusable, the last good ones stay in
// use.
class Security {
 public:
  struct Contents {
    std::string certificate, key, client_ca;                   // Empty where they are off.
    std::vector<std::array<unsigned char, 32>> token_digests;  // Likewise.
    bool operator==(const Contents&) const = default;
  };

  // Has neither TLS nor a token.
  Security();

  // Errors name the file. A setting that would leave the server more open than it seems, such as an
  // empty token or a client CA without TLS, is an error.
  static absl::StatusOr<Security> Load(const SecurityFiles& files);

  // The same pointer until a file changes.
  std::shared_ptr<const Contents> contents() const;

  // `authorization` is that metadata's value, or empty. UNAUTHENTICATED unless it is "Bearer " and
  // one of the tokens, or there are none. The time taken tells nothing of them.
  absl::Status Authorize(std::string_view authorization) const;

 private:
  struct State;

  std::shared_ptr<State> state_;
};

}  // namespace vaestream

#endif  // VAESTREAM_SERVER_SECURITY_H_
