#include "server/security.h"

#include <algorithm>
#include <fstream>
#include <sstream>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "absl/log/log.h"
#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"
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

absl::StatusOr<Security::Contents> ReadAll(const SecurityFiles& files) {
  Security::Contents contents;
  ASSIGN_OR_RETURN(contents.certificate, Read("--tls-cert", files.certificate, "CERTIFICATE"));
  ASSIGN_OR_RETURN(contents.key, Read("--tls-key", files.key, "PRIVATE KEY"));
  ASSIGN_OR_RETURN(contents.client_ca, Read("--tls-client-ca", files.client_ca, "CERTIFICATE"));
  if (files.token.empty()) return contents;
  ASSIGN_OR_RETURN(const std::string text, Read("--token-file", files.token));
  bool printable = true;
  for (std::string_view line : absl::StrSplit(text, '\n', absl::SkipWhitespace())) {
    line = absl::StripAsciiWhitespace(line);
    printable &= std::ranges::all_of(line, absl::ascii_isprint);
    contents.token_digests.push_back(Sha256(line));
  }
  if (printable && !contents.token_digests.empty()) return contents;
  return absl::InvalidArgumentError(
      absl::StrCat("--token-file ", files.token,
                   " must hold one token or more: each a line of printable ASCII"));
}

}  // namespace

struct Security::State {
  SecurityFiles files;
  absl::Mutex mutex;
  std::shared_ptr<const Contents> contents ABSL_GUARDED_BY(mutex) = std::make_shared<Contents>();
  absl::Time read_at ABSL_GUARDED_BY(mutex) = absl::Now();
  absl::Status last_reading ABSL_GUARDED_BY(mutex);
};

Security::Security() : state_(std::make_shared<State>()) {}

absl::StatusOr<Security> Security::Load(const SecurityFiles& files) {
  if (files.certificate.empty() != files.key.empty() ||
      (files.key.empty() && !files.client_ca.empty())) {
    return absl::InvalidArgumentError("TLS needs both --tls-cert and --tls-key");
  }
  ASSIGN_OR_RETURN(Contents contents, ReadAll(files));
  Security security;
  State& state = *security.state_;
  state.files = files;
  const absl::MutexLock lock(state.mutex);
  state.contents = std::make_shared<Contents>(std::move(contents));
  return security;
}

std::shared_ptr<const Security::Contents> Security::contents() const {
  State& state = *state_;
  {
    const absl::MutexLock lock(state.mutex);
    if (absl::AbsDuration(absl::Now() - state.read_at) < absl::Seconds(1)) return state.contents;
    state.read_at = absl::Now();
  }
  // Without the lock, so that a slow disk holds up only this caller.
  absl::StatusOr<Contents> fresh = ReadAll(state.files);
  const absl::MutexLock lock(state.mutex);
  if (std::exchange(state.last_reading, fresh.status()) != fresh.status() && !fresh.ok()) {
    LOG(WARNING) << "Keeping the earlier keys and tokens: " << fresh.status().message();
  }
  if (fresh.ok() && *fresh != *state.contents) {
    LOG(INFO) << "The keys or tokens have changed, and the new ones are in use";
    state.contents = std::make_shared<Contents>(*std::move(fresh));
  }
  return state.contents;
}

absl::Status Security::Authorize(std::string_view authorization) const {
  if (state_->files.token.empty()) return absl::OkStatus();
  constexpr std::string_view kScheme = "Bearer ";
  if (!absl::StartsWithIgnoreCase(authorization, kScheme)) {
    return absl::UnauthenticatedError(
        "this server needs a token; send the metadata \"authorization: Bearer TOKEN\"");
  }
  const auto digest = Sha256(authorization.substr(kScheme.size()));
  const std::shared_ptr<const Contents> known = contents();
  bool matches = false;
  for (const auto& token : known->token_digests) {
    matches |= CRYPTO_memcmp(digest.data(), token.data(), digest.size()) == 0;
  }
  if (matches) return absl::OkStatus();
  return absl::UnauthenticatedError("the token is wrong; send one from the server's --token-file");
}

}  // namespace vaestream
