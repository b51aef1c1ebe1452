#include "client/connection.h"

#include <arpa/inet.h>
#include <netdb.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstdio>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/random/random.h"
#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "grpcpp/create_channel.h"
#include "grpcpp/security/credentials.h"
#include "grpcpp/support/client_interceptor.h"
#include "vaestream/v1/decoder.grpc.pb.h"

namespace vaestream::client {
namespace {

namespace hooks = grpc::experimental;

constexpr std::chrono::seconds kListTimeout{10};
constexpr int kKeepaliveMs = 10'000;
constexpr int kConnectTimeoutMs = 5'000;
constexpr size_t kLargestFile = 4 << 20;

bool IsLoopback(std::string_view address) {
  if (address.starts_with("unix:")) return true;
  for (const std::string_view scheme : {"dns:///", "dns:", "ipv4:", "ipv6:"}) {
    absl::ConsumePrefix(&address, scheme);
  }
  // Connecting to a wildcard address reaches this host too.
  if (address.starts_with("[::1]") || address.starts_with("[::]")) return true;
  const std::string host(address.substr(0, address.find(':')));
  in_addr ip{};
  if (inet_pton(AF_INET, host.c_str(), &ip) != 1) return absl::EqualsIgnoreCase(host, "localhost");
  return ntohl(ip.s_addr) >> 24 == IN_LOOPBACKNET || ip.s_addr == 0;
}

// gRPC's own call credentials are never sent in plaintext, not even to loopback.
class Bearer final : public hooks::Interceptor, public hooks::ClientInterceptorFactoryInterface {
 public:
  explicit Bearer(std::string token) : token_(std::move(token)) {}

  Interceptor* CreateClientInterceptor(hooks::ClientRpcInfo* /*info*/) override {
    return new Bearer(token_);
  }

  void Intercept(hooks::InterceptorBatchMethods* batch) override {
    if (batch->QueryInterceptionHookPoint(
            hooks::InterceptionHookPoints::PRE_SEND_INITIAL_METADATA)) {
      batch->GetSendInitialMetadata()->emplace("authorization", "Bearer " + token_);
    }
    batch->Proceed();
  }

 private:
  const std::string token_;
};

std::shared_ptr<grpc::Channel> NewChannel(
    const Replica& replica, const std::shared_ptr<grpc::ChannelCredentials>& credentials,
    const std::string& token) {
  grpc::ChannelArguments arguments;
  if (IsLoopback(replica.address)) arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  if (!replica.name.empty()) arguments.SetString(GRPC_ARG_DEFAULT_AUTHORITY, replica.name);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, kKeepaliveMs);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, kKeepaliveMs);
  // Without this one, gRPC waits a minute for the answer all the same.
  arguments.SetInt("grpc.http2.ping_timeout_ms", kKeepaliveMs);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  // Despite its name, this is how long one attempt to connect may take.
  arguments.SetInt(GRPC_ARG_MIN_RECONNECT_BACKOFF_MS, kConnectTimeoutMs);
  // A connection of its own, or it would inherit another channel's failure and backoff.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  std::vector<std::unique_ptr<hooks::ClientInterceptorFactoryInterface>> interceptors;
  if (!token.empty()) interceptors.push_back(std::make_unique<Bearer>(token));
  return hooks::CreateCustomChannelWithInterceptors(replica.address, credentials, arguments,
                                                    std::move(interceptors));
}

absl::StatusOr<std::string> ReadFile(const std::string& path) {
  std::FILE* file = std::fopen(path.c_str(), "rbe");
  if (file == nullptr) return absl::ErrnoToStatus(errno, absl::StrCat("cannot read ", path));
  const absl::Cleanup close = [file] { std::fclose(file); };
  std::string text(kLargestFile + 1, '\0');
  text.resize(std::fread(text.data(), 1, text.size(), file));
  if (std::ferror(file) != 0) return absl::ErrnoToStatus(errno, absl::StrCat("cannot read ", path));
  if (text.size() > kLargestFile) {
    return absl::InvalidArgumentError(absl::StrCat(
        path, " has more than ", kLargestFile, " bytes, so is not a certificate, key or token"));
  }
  return text;
}

absl::StatusOr<std::string> ReadPem(const std::string& path, std::string_view label) {
  if (path.empty()) return "";
  ASSIGN_OR_RETURN(std::string text, ReadFile(path));
  if (absl::StrContains(text, absl::StrCat(label, "-----"))) return text;
  return absl::InvalidArgumentError(absl::StrCat(path, " holds no ", label, " in PEM format"));
}

absl::StatusOr<std::string> ReadToken(const std::string& path) {
  ASSIGN_OR_RETURN(const std::string text, ReadFile(path));
  const std::string_view token = absl::StripAsciiWhitespace(text);
  if (!token.empty() && std::ranges::all_of(token, absl::ascii_isprint)) return std::string(token);
  return absl::InvalidArgumentError(
      absl::StrCat(path, " must hold the token alone, as one line of printable ASCII"));
}

bool UsesTls(const ConnectionOptions& options) {
  return options.tls || !options.ca_file.empty() || !options.cert_file.empty();
}

// Appends the replicas of each entry to `first`, or to `last` if they are only a second way in.
void Resolve(const std::string& entry, std::vector<Replica>& first, std::vector<Replica>& last) {
  const std::vector<std::string> parts = absl::StrSplit(entry, ':');
  std::vector<Replica> v4;
  std::vector<Replica> v6;
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (parts.size() == 2 && std::ranges::all_of(parts[1], absl::ascii_isdigit) &&
      getaddrinfo(parts[0].c_str(), nullptr, &hints, &found) == 0) {
    for (const addrinfo* at = found; at != nullptr; at = at->ai_next) {
      char ip[NI_MAXHOST];
      if (getnameinfo(at->ai_addr, at->ai_addrlen, ip, sizeof(ip), nullptr, 0, NI_NUMERICHOST)) {
        continue;
      }
      if (at->ai_family == AF_INET) v4.push_back({absl::StrCat(ip, ":", parts[1]), entry});
      if (at->ai_family == AF_INET6) v6.push_back({absl::StrCat("[", ip, "]:", parts[1]), entry});
    }
    freeaddrinfo(found);
  }
  // With nothing to choose from, gRPC gets the name: it may have a proxy, or can say what is wrong.
  if (v4.size() + v6.size() < 2) return first.push_back({entry});
  absl::BitGen random;
  for (std::vector<Replica>* family : {&v4, &v6}) {
    std::ranges::shuffle(*family, random);
    std::ranges::copy(*family, std::back_inserter(family == &v4 || v4.empty() ? first : last));
  }
}

}  // namespace

std::shared_ptr<grpc::Channel> Connect(const std::string& address) {
  return NewChannel({address}, grpc::InsecureChannelCredentials(), "");
}

absl::StatusOr<std::vector<v1::Model>> ListModels(const std::shared_ptr<grpc::Channel>& channel) {
  grpc::ClientContext context;
  context.set_deadline(std::chrono::system_clock::now() + kListTimeout);
  v1::ListModelsResponse response;
  RETURN_IF_ERROR(FromGrpc(v1::Decoder::Stub(channel).ListModels(&context, {}, &response)));
  return std::vector<v1::Model>(response.models().begin(), response.models().end());
}

absl::Status FromGrpc(const grpc::Status& status) {
  return {static_cast<absl::StatusCode>(status.error_code()), status.error_message()};
}

absl::StatusOr<std::shared_ptr<Replicas>> Replicas::Create(const std::string& addresses,
                                                           const ConnectionOptions& options) {
  if (options.cert_file.empty() != options.key_file.empty()) {
    return absl::InvalidArgumentError("mutual TLS needs both a certificate and its key");
  }
  std::shared_ptr<Replicas> replicas(new Replicas);
  for (std::string_view entry : absl::StrSplit(addresses, ',')) {
    entry = absl::StripAsciiWhitespace(entry);
    if (entry.empty()) {
      return absl::InvalidArgumentError(absl::StrCat(
          "\"", addresses, "\" has an empty address; give HOST:PORT, or several with commas"));
    }
    if (!UsesTls(options) && !options.token_file.empty() && !IsLoopback(entry)) {
      return absl::InvalidArgumentError(absl::StrCat("the token would travel in plaintext to ",
                                                     entry, ", which is not loopback; use TLS"));
    }
    replicas->entries_.emplace_back(entry);
  }
  replicas->options_ = options;
  const absl::MutexLock lock(replicas->mutex_);
  ASSIGN_OR_RETURN(replicas->credentials_, ReadCredentials(options));
  return replicas;
}

absl::StatusOr<Replicas::Credentials> Replicas::ReadCredentials(const ConnectionOptions& options) {
  Credentials credentials;
  if (!options.token_file.empty()) {
    ASSIGN_OR_RETURN(credentials.token, ReadToken(options.token_file));
  }
  grpc::SslCredentialsOptions pem;
  ASSIGN_OR_RETURN(pem.pem_root_certs, ReadPem(options.ca_file, "CERTIFICATE"));
  ASSIGN_OR_RETURN(pem.pem_cert_chain, ReadPem(options.cert_file, "CERTIFICATE"));
  ASSIGN_OR_RETURN(pem.pem_private_key, ReadPem(options.key_file, "PRIVATE KEY"));
  credentials.channel =
      UsesTls(options) ? grpc::SslCredentials(pem) : grpc::InsecureChannelCredentials();
  return credentials;
}

std::shared_ptr<grpc::Channel> Replicas::Dial(const Replica& replica) const {
  absl::StatusOr<Credentials> fresh = ReadCredentials(options_);
  const absl::MutexLock lock(mutex_);
  if (fresh.ok()) credentials_ = *std::move(fresh);
  return NewChannel(replica, credentials_.channel, credentials_.token);
}

std::vector<Replica> Replicas::LookUp() {
  std::vector<Replica> first;
  std::vector<Replica> last;
  for (const std::string& entry : entries_) Resolve(entry, first, last);
  const absl::MutexLock lock(mutex_);
  std::map<std::string, uint64_t> tries;  // Without the addresses that have gone.
  for (std::vector<Replica>* group : {&first, &last}) {
    std::multimap<uint64_t, Replica> by_age;  // It keeps equals in their order.
    for (const Replica& replica : *group) {
      by_age.emplace(tries[replica.address] = last_try_[replica.address], replica);
    }
    group->clear();
    for (const auto& [last_try, replica] : by_age) group->push_back(replica);
  }
  tries[first.front().address] = ++tries_;  // Now, so that a look-up beside this one differs.
  last_try_ = std::move(tries);
  first.insert(first.end(), last.begin(), last.end());
  return first;
}

std::shared_ptr<grpc::Channel> Replicas::Connect(const Replica& replica) {
  {
    const absl::MutexLock lock(mutex_);
    last_try_[replica.address] = ++tries_;
  }
  return Dial(replica);
}

absl::StatusOr<std::vector<v1::Model>> Replicas::ListModels() const {
  std::vector<Replica> all;
  for (const std::string& entry : entries_) Resolve(entry, all, all);
  absl::Status first_error;
  std::vector<std::string> reasons;
  for (const Replica& replica : all) {
    auto models = client::ListModels(Dial(replica));
    if (models.ok()) return models;
    first_error.Update(models.status());
    reasons.push_back(absl::StrCat("server ", replica.address, ": ", models.status().message()));
  }
  return absl::Status(first_error.code(), absl::StrJoin(reasons, "; "));
}

}  // namespace vaestream::client
