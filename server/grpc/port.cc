#include "server/grpc/port.h"

#include <cstdint>

#include "absl/status/status_macros.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "grpcpp/health_check_service_interface.h"
#include "server/grpc/tls_credentials.h"
#include "vaestream/v1/decoder.grpc.pb.h"

namespace vaestream {

absl::StatusOr<std::string> HostOf(const std::string& listen) {
  const size_t colon = listen.rfind(':');
  int port = 0;
  if (colon == std::string::npos || colon == 0 ||
      !absl::SimpleAtoi(listen.substr(colon + 1), &port) || port < 0 || port > UINT16_MAX) {
    return absl::InvalidArgumentError(
        absl::StrCat("cannot listen on \"", listen, "\": give HOST:PORT, such as 127.0.0.1:50051"));
  }
  return listen.substr(0, colon + 1);
}

absl::Status Port::Open(grpc::ServerBuilder& builder, const std::string& listen,
                        const Security& security) {
  const bool is_socket = listen.starts_with("unix:");
  ASSIGN_OR_RETURN(const std::string host, is_socket ? listen : HostOf(listen));
  int port = 0;
  credentials_ = CredentialsOf(security);
  builder.AddListeningPort(listen, credentials_, &port);
  // With SO_REUSEPORT, a second server on the same port would start and take half of the calls.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  server_ = builder.BuildAndStart();
  if (server_ == nullptr) {
    return absl::UnavailableError(absl::StrCat(
        "cannot listen on ", listen,
        is_socket ? ": its folder is missing or not writable, or the path is over 107 bytes"
                  : ": the port is in use, or the host is not this machine",
        security.contents()->key.empty() ? "" : ", or --tls-key is not the key of --tls-cert"));
  }
  server_->GetHealthCheckService()->SetServingStatus(v1::Decoder::service_full_name(), true);
  address_ = is_socket ? listen : absl::StrCat(host, port);
  return absl::OkStatus();
}

void Port::FailHealth() const {
  if (server_ != nullptr) server_->GetHealthCheckService()->Shutdown();
}

void Port::Shutdown(absl::Duration grace) const {
  if (server_ != nullptr) server_->Shutdown(absl::ToChronoTime(absl::Now() + grace));
}

}  // namespace vaestream
