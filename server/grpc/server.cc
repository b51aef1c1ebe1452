#include "server/grpc/server.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "absl/base/call_once.h"
#include "absl/log/log.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/synchronization/mutex.h"
#include "grpcpp/ext/proto_server_reflection_plugin.h"
#include "grpcpp/generic/callback_generic_service.h"
#include "grpcpp/health_check_service_interface.h"
#include "grpcpp/impl/server_builder_option.h"
#include "grpcpp/resource_quota.h"
#include "grpcpp/server_builder.h"
#include "server/grpc/decode_stream.h"
#include "server/grpc/port.h"
#include "server/protocol/wire.h"
#include "vaestream/v1/decoder.grpc.pb.h"

namespace vaestream {
namespace {

// A chunk a little past its limit still reaches the conversation, which can say how to mend it.
constexpr size_t kRequestSlackBytes = size_t{1} << 20;

// Keeps reflection, which registers itself with every builder of the process, off one port.
class WithoutReflection final : public grpc::ServerBuilderOption {
  void UpdateArguments(grpc::ChannelArguments* /*arguments*/) override {}
  void UpdatePlugins(std::vector<std::unique_ptr<grpc::ServerBuilderPlugin>>* plugins) override {
    plugins->clear();
  }
};

// The last value, which is the one that the nearest proxy added; or empty.
std::string MetadataOf(const grpc::CallbackServerContext& call, const std::string& key) {
  const auto [first, end] = call.client_metadata().equal_range(key);
  if (first == end) return "";
  return {std::prev(end)->second.data(), std::prev(end)->second.size()};
}

Caller CallerOf(const grpc::CallbackServerContext& call, const std::string& client_header) {
  Caller caller = {call.peer(), MetadataOf(call, "authorization"), MetadataOf(call, client_header)};
  // A peer is like "ipv4:10.0.0.1:4000", and a client opens each connection from another port.
  if (caller.client.empty()) caller.client = caller.peer.substr(0, caller.peer.rfind(':'));
  return caller;
}

using CallbackService = v1::Decoder::WithRawCallbackMethod_Decode<
    v1::Decoder::WithCallbackMethod_ListModels<v1::Decoder::Service>>;

class GrpcServer final : public Server, private CallbackService {
 public:
  explicit GrpcServer(ServerOptions options) : options_(std::move(options)) {}

  ~GrpcServer() override {
    probe_.FailHealth();
    main_.FailHealth();
    if (service_ != nullptr) service_->Drain();
    main_.Shutdown(options_.drain_time);
    // Probes and scrapes are answered until the last session has ended.
    probe_.Shutdown(absl::ZeroDuration());
  }

  absl::Status Serve(std::vector<ServedModel> models) {
    ASSIGN_OR_RETURN(
        service_,
        vaestream::Service::Create(
            std::move(models), {.security = options_.security,
                                .limits = options_.limits,
                                .warm_up = options_.warm_up,
                                .on_fatal = [this](const absl::Status& status) { OnFatal(status); },
                                .build = options_.build,
                                .dropped_logs = options_.dropped_logs}));
    if (!options_.metrics_listen.empty()) {
      ASSIGN_OR_RETURN(const std::string host, HostOf(options_.metrics_listen));
      ASSIGN_OR_RETURN(const int port, service_->metrics().Expose(options_.metrics_listen));
      metrics_address_ = absl::StrCat(host, port);
    }
    return OpenPorts();
  }

  const std::string& address() const override { return main_.address(); }
  const std::string& probe_address() const override { return probe_.address(); }
  const std::string& metrics_address() const override { return metrics_address_; }
  Scheduler::Stats stats() const override { return service_->scheduler().stats(); }

 private:
  absl::Status OpenPorts() {
    static absl::once_flag once;
    absl::call_once(once, [] {
      grpc::EnableDefaultHealthCheckService(true);
      grpc::reflection::InitProtoReflectionServerBuilderPlugin();
    });
    grpc::ServerBuilder builder;
    builder.RegisterService(static_cast<CallbackService*>(this));
    builder.SetMaxReceiveMessageSize(static_cast<int>(
        std::min<size_t>(service_->limits().chunk_bytes + kRequestSlackBytes, INT32_MAX)));
    // gRPC would otherwise widen every stream's window to many MiB, whether or not it is read.
    builder.AddChannelArgument(GRPC_ARG_HTTP2_BDP_PROBE, 0);
    builder.AddChannelArgument(GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES,
                               static_cast<int>(kStreamWindowBytes));
    // Sessions leave room for the messages that they may send. If clients send larger ones than
    // they said, or open streams with no session, gRPC resets streams at this limit. It is more
    // than gRPC's part of the sessions' claims, since those hold a copy of each message too.
    if (options_.limits.host_bytes != SIZE_MAX) {
      builder.SetResourceQuota(grpc::ResourceQuota().Resize(options_.limits.host_bytes / 3 * 2));
    }
    // A client that has vanished must not hold gigabytes, and one that pings must not be cut off.
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, 30'000);
    builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
    builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, 5'000);
    const absl::MutexLock lock(opening_mutex_);
    RETURN_IF_ERROR(main_.Open(builder, options_.listen, service_->security()));
    if (options_.probe_listen.empty()) return absl::OkStatus();
    grpc::ServerBuilder probe;
    probe.SetOption(std::make_unique<WithoutReflection>());
    probe.RegisterCallbackGenericService(&unimplemented_);
    return probe_.Open(probe, options_.probe_listen, Security());
  }

  RawStream* Decode(grpc::CallbackServerContext* call) override {
    return StartDecodeStream(*service_, *call, CallerOf(*call, options_.client_header));
  }

  grpc::ServerUnaryReactor* ListModels(grpc::CallbackServerContext* call,
                                       const v1::ListModelsRequest* /*request*/,
                                       v1::ListModelsResponse* response) override {
    const auto models = service_->ListModels(MetadataOf(*call, "authorization"));
    if (models.ok()) {
      for (const ServedModel& model : *models) *response->add_models() = Describe(model);
    }
    grpc::ServerUnaryReactor* reactor = call->DefaultReactor();
    reactor->Finish(ToGrpcStatus(models.status()));
    return reactor;
  }

  void OnFatal(const absl::Status& status) {
    LOG(ERROR) << "The device is lost: " << status.message();
    const absl::MutexLock lock(opening_mutex_);
    probe_.FailHealth();
    main_.FailHealth();
    if (options_.on_fatal) options_.on_fatal(status);
  }

  const ServerOptions options_;
  std::string metrics_address_;
  grpc::CallbackGenericService unimplemented_;  // gRPC starts no server that has only health.
  // Held while the ports open, after which they do not change. A first client could lose the device
  // before then, and OnFatal must wait for them.
  absl::Mutex opening_mutex_;
  // Declared before the service, so that they outlive its threads, which may call OnFatal.
  Port main_, probe_;
  std::unique_ptr<vaestream::Service> service_;  // Unqualified, the name is gRPC's base class.
};

}  // namespace

absl::StatusOr<std::unique_ptr<Server>> Server::Start(Decoder& decoder, ServerOptions options) {
  std::vector<ServedModel> models = {{options.model_name, &decoder}};
  return Start(std::move(models), std::move(options));
}

absl::StatusOr<std::unique_ptr<Server>> Server::Start(std::vector<ServedModel> models,
                                                      ServerOptions options) {
  auto server = std::make_unique<GrpcServer>(std::move(options));
  RETURN_IF_ERROR(server->Serve(std::move(models)));
  return server;
}

}  // namespace vaestream
