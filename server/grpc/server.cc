#include "server/grpc/server.h"

#include <set>
#include <utility>

#include "absl/base/call_once.h"
#include "absl/log/log.h"
#include "absl/status/status_macros.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "grpcpp/ext/proto_server_reflection_plugin.h"
#include "grpcpp/generic/callback_generic_service.h"
#include "grpcpp/health_check_service_interface.h"
#include "grpcpp/impl/server_builder_option.h"
#include "grpcpp/security/server_credentials.h"
#include "grpcpp/server_builder.h"
#include "server/grpc/decode_stream.h"
#include "server/scheduling/warm_up.h"
#include "vaestream/v1/decoder.grpc.pb.h"

namespace vaestream {
namespace {

// A chunk a little past its limit still reaches the stream, which can say how to mend it.
constexpr size_t kRequestSlackBytes = size_t{1} << 20;

// The "HOST:" of a valid HOST:PORT.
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

std::shared_ptr<grpc::ServerCredentials> Credentials(const Security& security) {
  if (security.key().empty()) return grpc::InsecureServerCredentials();
  grpc::SslServerCredentialsOptions tls(
      security.client_ca().empty() ? GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE
                                   : GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  tls.pem_root_certs = security.client_ca();
  tls.pem_key_cert_pairs.push_back({security.key(), security.certificate()});
  return grpc::SslServerCredentials(tls);
}

// A gRPC server on one address, with the standard health service.
struct Port {
  std::unique_ptr<grpc::Server> server;
  std::string address;

  absl::Status Open(grpc::ServerBuilder& builder, const std::string& listen,
                    const Security& security) {
    ASSIGN_OR_RETURN(const std::string host, HostOf(listen));
    int port = 0;
    builder.AddListeningPort(listen, Credentials(security), &port);
    // Or a second server would share the port without a word.
    builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
    server = builder.BuildAndStart();
    if (server == nullptr) {
      return absl::UnavailableError(absl::StrCat(
          "cannot listen on ", listen, ": the port is in use, or the host is not this machine",
          security.key().empty() ? "" : ", or --tls-key is not the key of --tls-cert"));
    }
    server->GetHealthCheckService()->SetServingStatus(v1::Decoder::service_full_name(), true);
    address = absl::StrCat(host, port);
    return absl::OkStatus();
  }

  void FailHealth() const {
    if (server != nullptr) server->GetHealthCheckService()->Shutdown();
  }
};

// Reflection registers itself with every builder of the process.
class WithoutReflection final : public grpc::ServerBuilderOption {
  void UpdateArguments(grpc::ChannelArguments* /*arguments*/) override {}
  void UpdatePlugins(std::vector<std::unique_ptr<grpc::ServerBuilderPlugin>>* plugins) override {
    plugins->clear();
  }
};

std::vector<Decoder*> DecodersOf(const std::vector<ServedModel>& models) {
  std::vector<Decoder*> decoders;
  for (const ServedModel& model : models) decoders.push_back(model.decoder);
  return decoders;
}

using CallbackService = v1::Decoder::WithRawCallbackMethod_Decode<
    v1::Decoder::WithCallbackMethod_ListModels<v1::Decoder::Service>>;

class GrpcServer final : public Server, private CallbackService {
 public:
  GrpcServer(std::vector<ServedModel> models, ServerOptions options, Security security,
             StepCosts costs)
      : options_(std::move(options)),
        models_(std::move(models)),
        security_(std::move(security)),
        scheduler_(DecodersOf(models_), options_.limits, std::move(costs),
                   [this](const absl::Status& status) { OnFatal(status); }) {
    std::vector<std::string> names;
    for (const ServedModel& model : models_) names.push_back(model.name);
    metrics_ = Metrics::Create(names, scheduler_, models_.front().decoder->backend());
  }

  ~GrpcServer() override {
    probe_.FailHealth();
    main_.FailHealth();
    scheduler_.Drain();
    if (main_.server) main_.server->Shutdown(absl::ToChronoTime(absl::Now() + options_.drain_time));
    // Probes and scrapes are answered to the last.
    if (probe_.server) probe_.server->Shutdown(absl::ToChronoTime(absl::Now()));
  }

  absl::Status Listen() {
    static absl::once_flag once;
    absl::call_once(once, [] {
      grpc::EnableDefaultHealthCheckService(true);
      grpc::reflection::InitProtoReflectionServerBuilderPlugin();
    });
    if (!options_.metrics_listen.empty()) {
      ASSIGN_OR_RETURN(const std::string host, HostOf(options_.metrics_listen));
      ASSIGN_OR_RETURN(const int port, metrics_->Expose(options_.metrics_listen));
      metrics_address_ = absl::StrCat(host, port);
    }
    grpc::ServerBuilder builder;
    builder.RegisterService(static_cast<CallbackService*>(this));
    builder.SetMaxReceiveMessageSize(static_cast<int>(
        std::min<size_t>(options_.limits.chunk_bytes + kRequestSlackBytes, INT32_MAX)));
    // A client that has vanished must not hold gigabytes, and one that pings must not be cut off.
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, 30'000);
    builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
    builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, 5'000);
    const absl::MutexLock lock(ports_mutex_);
    RETURN_IF_ERROR(main_.Open(builder, options_.listen, security_));
    if (options_.probe_listen.empty()) return absl::OkStatus();
    grpc::ServerBuilder probe;
    probe.SetOption(std::make_unique<WithoutReflection>());
    probe.RegisterCallbackGenericService(&unimplemented_);
    return probe_.Open(probe, options_.probe_listen, Security());
  }

  const std::string& address() const override { return main_.address; }
  const std::string& probe_address() const override { return probe_.address; }
  const std::string& metrics_address() const override { return metrics_address_; }
  Scheduler::Stats stats() const override { return scheduler_.stats(); }

 private:
  absl::Status Authorize(const grpc::CallbackServerContext& context) const {
    const auto found = context.client_metadata().find("authorization");
    if (found == context.client_metadata().end()) return security_.Authorize("");
    return security_.Authorize({found->second.data(), found->second.size()});
  }

  RawStream* Decode(grpc::CallbackServerContext* context) override {
    return StartDecodeStream({models_, options_.limits, scheduler_, *metrics_}, context->peer(),
                             Authorize(*context),
                             context->client_metadata().contains("vaestream-half-close-first"));
  }

  grpc::ServerUnaryReactor* ListModels(grpc::CallbackServerContext* context,
                                       const v1::ListModelsRequest* /*request*/,
                                       v1::ListModelsResponse* response) override {
    const absl::Status status = Authorize(*context);
    if (status.ok()) {
      for (const ServedModel& model : models_) *response->add_models() = Describe(model);
    } else {
      metrics_->Ended(/*opened=*/false, status.code());
    }
    grpc::ServerUnaryReactor* reactor = context->DefaultReactor();
    reactor->Finish({static_cast<grpc::StatusCode>(status.code()), std::string(status.message())});
    return reactor;
  }

  void OnFatal(const absl::Status& status) {
    LOG(ERROR) << "The device is lost: " << status.message();
    const absl::MutexLock lock(ports_mutex_);
    probe_.FailHealth();
    main_.FailHealth();
    if (options_.on_fatal) options_.on_fatal(status);
  }

  const ServerOptions options_;
  const std::vector<ServedModel> models_;
  const Security security_;
  std::string metrics_address_;
  grpc::CallbackGenericService unimplemented_;  // gRPC starts no server that has only health.
  absl::Mutex ports_mutex_;  // A first client could lose the device while the ports are opening.
  // Declared first, so that they outlive the scheduler's threads, which may call OnFatal.
  Port main_, probe_;
  Scheduler scheduler_;
  std::unique_ptr<Metrics> metrics_;
};

absl::Status CheckModels(const std::vector<ServedModel>& models) {
  if (models.empty()) return absl::InvalidArgumentError("a server needs a model");
  std::set<std::string_view> names;
  for (const auto& [name, decoder, digest] : models) {
    if (!names.insert(name).second) {
      return absl::InvalidArgumentError(
          absl::StrCat("two models are named ", name, "; give each as NAME=SOURCE"));
    }
    if (&decoder->backend() != &models.front().decoder->backend()) {
      return absl::InvalidArgumentError("the models of one server must share a backend");
    }
    if (!digest.empty() && digest != decoder->info().digest) {
      return absl::FailedPreconditionError(absl::StrFormat(
          "the weights of %s have the digest %s, but --weights-digest is %s; fetch them again, or "
          "pin the new digest",
          name, decoder->info().digest, digest));
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::unique_ptr<Server>> Server::Start(Decoder& decoder, ServerOptions options) {
  std::vector<ServedModel> models = {{options.model_name, &decoder}};
  return Start(std::move(models), std::move(options));
}

absl::StatusOr<std::unique_ptr<Server>> Server::Start(std::vector<ServedModel> models,
                                                      ServerOptions options) {
  RETURN_IF_ERROR(CheckModels(models));
  ASSIGN_OR_RETURN(Security security, Security::Load(options.security));
  ASSIGN_OR_RETURN(StepCosts costs, WarmUp(DecodersOf(models), options.warm_up));
  auto server = std::make_unique<GrpcServer>(std::move(models), std::move(options),
                                             std::move(security), std::move(costs));
  RETURN_IF_ERROR(server->Listen());
  return server;
}

}  // namespace vaestream
