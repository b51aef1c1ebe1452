#include "server/security.h"

#include <algorithm>
#include <fstream>
#include <sstream>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "openssl/crypto.h"
#include "openssl/sha.h"

namespace vaestream {
namespace {

// Digests are compared in place of tokens, which hides the length too.
std::array<unsigned char, SHA256_DIGEST_LENGTH> Sha256(std::string_view text) {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest = {};
  SHA256(reinterpret_cast<const unsigned char*>(text.data()), text.size(), digest.data());
  return digest;
}

absl::StatusOr<std::string> Read(std::string_view flag, const std::string& path,
                                 std::string_view marker = "") {
  if (path.empty()) return "";
  std::ifstream file(path);
  if (!file) return absl::ErrnoToStatus(errno, absl::StrCat("cannot read ", flag, " ", path));
  std::ostringstream text;
  text << file.rdbuf();
  if (!absl::StrContains(text.view(), marker)) {
    return absl::InvalidArgumentError(
        absl::StrCat(flag, " ", path, " holds no ", marker, "; give a PEM file"));
  }
  return text.str();
}

}  // namespace

absl::StatusOr<Security> Security::Load(const SecurityFiles& files) {
  if (files.certificate.empty() != files.key.empty() ||
      (files.key.empty() && !files.client_ca.empty())) {
    return absl::InvalidArgumentError("TLS needs both --tls-cert and --tls-key");
  }
  Security security;
  ASSIGN_OR_RETURN(security.certificate_, Read("--tls-cert", files.certificate, "CERTIFICATE"));
  ASSIGN_OR_RETURN(security.key_, Read("--tls-key", files.key, "PRIVATE KEY"));
  ASSIGN_OR_RETURN(security.client_ca_, Read("--tls-client-ca", files.client_ca, "CERTIFICATE"));
  if (files.token.empty()) return security;
  ASSIGN_OR_RETURN(std::string token, Read("--token-file", files.token));
  absl::StripAsciiWhitespace(&token);
  if (token.empty() || !std::ranges::all_of(token, absl::ascii_isprint)) {
    return absl::InvalidArgumentError(absl::StrCat(
        "--token-file ", files.token, " must hold one token: a line of printable ASCII"));
  }
  security.token_digest_ = Sha256(token);
  return security;
}

absl::Status Security::Authorize(std::string_view authorization) const {
  if (!token_digest_) return absl::OkStatus();
  constexpr std::string_view kScheme = "Bearer ";
  if (!absl::StartsWithIgnoreCase(authorization, kScheme)) {
    return absl::UnauthenticatedError(
        "this server needs a token; send the metadata \"authorization: Bearer TOKEN\"");
  }
  const auto digest = Sha256(authorization.substr(kScheme.size()));
  if (CRYPTO_memcmp(digest.data(), token_digest_->data(), digest.size()) == 0) {
    return absl::OkStatus();
  }
  return absl::UnauthenticatedError(
      "the token is wrong; send the one in the server's --token-file");
}

}  // namespace vaestream
