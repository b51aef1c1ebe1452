// What an operator relies on: readiness, health, metrics, logs and who gets in.
#include <arpa/inet.h>
#include <unistd.h>

#include <atomic>
#include <fstream>

#include "absl/log/globals.h"
#include "absl/log/log_sink.h"
#include "absl/log/log_sink_registry.h"
#include "absl/synchronization/notification.h"
#include "decoder/families/wan/synthetic.h"
#include "grpc/health/v1/health.grpc.pb.h"
#include "grpcpp/create_channel.h"
#include "grpcpp/security/credentials.h"
#include "kernels/test_util/altered_set.h"
#include "openssl/pem.h"
#include "openssl/x509v3.h"
#include "tests/test_util/harness.h"
#include "vaestream/v1/decoder.grpc.pb.h"

namespace vaestream {
namespace {

using absl::StatusCode;
using Channel = std::shared_ptr<grpc::Channel>;
using Health = grpc::health::v1::HealthCheckResponse;
using testing::Not;

std::string WriteFile(const std::string& name, const std::string& content) {
  std::string path = testing::TempDir() + name;
  std::ofstream(path) << content;
  return path;
}

// A fresh key, and a certificate for 127.0.0.1 that is its own authority.
struct Identity {
  explicit Identity(const char* name) {
    EVP_PKEY* pair = EVP_PKEY_Q_keygen(nullptr, nullptr, "EC", "P-256");
    X509* x509 = X509_new();
    X509_set_version(x509, X509_VERSION_3);
    X509_gmtime_adj(X509_getm_notBefore(x509), -60);
    X509_gmtime_adj(X509_getm_notAfter(x509), 3600);
    X509_NAME_add_entry_by_txt(X509_get_subject_name(x509), "CN", MBSTRING_ASC,
                               reinterpret_cast<const unsigned char*>(name), -1, -1, 0);
    X509_set_issuer_name(x509, X509_get_subject_name(x509));
    X509_set_pubkey(x509, pair);
    X509_EXTENSION* host =
        X509V3_EXT_conf_nid(nullptr, nullptr, NID_subject_alt_name, "IP:127.0.0.1");
    X509_add_ext(x509, host, -1);
    X509_sign(x509, pair, EVP_sha256());
    BIO* pem = BIO_new(BIO_s_mem());
    const auto take = [pem] {
      std::string text(BIO_ctrl_pending(pem), '\0');
      BIO_read(pem, text.data(), static_cast<int>(text.size()));
      return text;
    };
    PEM_write_bio_X509(pem, x509);
    certificate = take();
    PEM_write_bio_PrivateKey(pem, pair, nullptr, nullptr, 0, nullptr, nullptr);
    key = take();
    BIO_free(pem);
    X509_EXTENSION_free(host);
    X509_free(x509);
    EVP_PKEY_free(pair);
  }

  std::string certificate, key;
};

// What is logged while it lives.
class Log final : private absl::LogSink {
 public:
  Log() {
    absl::SetMinLogLevel(absl::LogSeverityAtLeast::kInfo);
    absl::AddLogSink(this);
  }
  ~Log() override { absl::RemoveLogSink(this); }

  std::string text() {
    const absl::MutexLock lock(mutex_);
    return text_;
  }

 private:
  void Send(const absl::LogEntry& entry) override {
    const absl::MutexLock lock(mutex_);
    text_ += entry.text_message_with_newline();
  }

  absl::Mutex mutex_;
  std::string text_;
};

class OperationTest : public ServerTest {
 protected:
  // The status of a whole session, which must be that of ListModels too.
  grpc::StatusCode Call(const Channel& channel, const std::string& authorization = "") const {
    const auto stub = v1::Decoder::NewStub(channel);
    grpc::ClientContext listing;
    grpc::ClientContext decoding;
    for (grpc::ClientContext* context : {&listing, &decoding}) {
      if (!authorization.empty()) context->AddMetadata("authorization", authorization);
    }
    v1::ListModelsResponse models;
    const grpc::StatusCode code = stub->ListModels(&listing, {}, &models).error_code();
    const auto stream = stub->Decode(&decoding);
    v1::DecodeRequest request;
    *request.mutable_open() = clip_.Open();
    stream->WriteLast(request, {});
    v1::DecodeResponse response;
    EXPECT_EQ(stream->Read(&response), code == grpc::OK);
    EXPECT_EQ(stream->Finish().error_code(), code);
    return code;
  }

  static Health::ServingStatus HealthOf(const std::string& address) {
    grpc::ClientContext context;
    Health health;
    grpc::health::v1::Health::NewStub(client::Connect(address))->Check(&context, {}, &health);
    return health.status();
  }

  std::string Scrape() const {
    const std::string& address = server_->metrics_address();
    const sockaddr_in to = {.sin_family = AF_INET,
                            .sin_port = htons(std::stoi(address.substr(address.find(':') + 1))),
                            .sin_addr = {htonl(INADDR_LOOPBACK)}};
    const int connection = socket(AF_INET, SOCK_STREAM, 0);
    constexpr std::string_view kGet = "GET /metrics HTTP/1.0\r\n\r\n";
    CHECK_EQ(connect(connection, reinterpret_cast<const sockaddr*>(&to), sizeof(to)), 0);
    CHECK_EQ(write(connection, kGet.data(), kGet.size()), kGet.size());
    std::string text;
    char block[4096];
    for (ssize_t bytes = 0; (bytes = read(connection, block, sizeof(block))) > 0;) {
      text.append(block, bytes);
    }
    close(connection);
    return text;
  }

  const Clip clip_ = Clip::Seeded(1, 3, {1, 2});
};

TEST_P(OperationTest, AMissingOrWrongTokenGetsNowhere) {
  options_.security.token = WriteFile("token", "\n  open-sesame \n");
  ServeSeededModel();
  const int64_t allocations = device().allocations();
  for (const char* wrong : {"", "open-sesame", "Bearer", "Bearer open-sesam", "Bearer open-sesame2",
                            "Basic open-sesame"}) {
    EXPECT_EQ(Call(channel_, wrong), grpc::UNAUTHENTICATED) << wrong;
  }
  EXPECT_EQ(device().allocations(), allocations);
  EXPECT_EQ(Call(channel_, "Bearer open-sesame"), grpc::OK);

  EXPECT_THAT(Security::Load({.token = WriteFile("blank", " \n")}), Invalid("one token"));
  EXPECT_THAT(Security::Load({.token = "absent"}), Fails(StatusCode::kNotFound, "absent"));
  EXPECT_THAT(Security::Load({.client_ca = "ca.pem"}), Invalid("--tls-cert"));
}

TEST_P(OperationTest, AClientReadsItsTokenAgainForEachConnection) {
  options_.security.token = WriteFile("tokens", "one\ntwo\n");
  ServeSeededModel();
  const auto replicas =
      Must(client::Replicas::Create(server_->address(), {.token_file = WriteFile("sent", "old")}));
  EXPECT_THAT(replicas->ListModels(), Fails(StatusCode::kUnauthenticated));
  // An empty file, as in the middle of a change, leaves the last token in use.
  for (const char* token : {"one", "two", ""}) {
    WriteFile("sent", token);
    EXPECT_THAT(replicas->ListModels(), IsOk()) << token;
  }
}

TEST_P(OperationTest, AMissingOrWrongCertificateGetsNowhereButProbesDo) {
  const Identity server("server"), member("member"), stranger("stranger");
  const auto call = [&](const Identity& trusted, const Identity* shown) {
    grpc::ChannelArguments arguments;
    arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
    const auto credentials = grpc::SslCredentials(
        {trusted.certificate, shown ? shown->key : "", shown ? shown->certificate : ""});
    return Call(grpc::CreateCustomChannel(server_->address(), credentials, arguments));
  };
  options_.security = {WriteFile("cert", server.certificate), WriteFile("key", server.key)};
  options_.probe_listen = "127.0.0.1:0";
  ServeSeededModel();
  EXPECT_EQ(call(server, nullptr), grpc::OK);
  EXPECT_EQ(call(stranger, nullptr), grpc::UNAVAILABLE);
  EXPECT_EQ(Call(channel_), grpc::UNAVAILABLE);

  options_.security.client_ca = WriteFile("ca", member.certificate);
  Restart();
  EXPECT_EQ(call(server, &member), grpc::OK);
  EXPECT_EQ(call(server, &stranger), grpc::UNAVAILABLE);
  EXPECT_EQ(call(server, nullptr), grpc::UNAVAILABLE);
  EXPECT_EQ(HealthOf(server_->probe_address()), Health::SERVING);
  EXPECT_EQ(Call(client::Connect(server_->probe_address())), grpc::UNIMPLEMENTED);

  server_.reset();
  options_.security.key = WriteFile("other_key", stranger.key);
  EXPECT_THAT(Server::Start(*decoder_, options_), Fails(StatusCode::kUnavailable, "--tls-key"));
}

TEST_P(OperationTest, OneFlippedBitUnderAPinnedDigestIsNeverReady) {
  const std::string digest = Digest(wan::SyntheticWan21(4));
  for (const bool flipped : {false, true}) {
    Checkpoint checkpoint = wan::SyntheticWan21(4);
    *reinterpret_cast<char*>(checkpoint.tensors.begin()->second.values.data()) ^= flipped;
    Serve(Must(BuildModel(std::move(checkpoint))));
    server_.reset();
    EXPECT_EQ(Server::Start({{"pinned", decoder_.get(), digest}}, options_).status().code(),
              flipped ? StatusCode::kFailedPrecondition : StatusCode::kOk);
  }
}

TEST_P(OperationTest, ALostDeviceFailsHealthOnBothPorts) {
  std::atomic<bool> lost = false;
  const auto after_run = [&](const Job&, int) {
    return lost ? absl::InternalError("illegal address") : absl::OkStatus();
  };
  decoder_ =
      MakeDecoder(Must(BuildModel(wan::SyntheticWan21(4))), CpuSetWith({.after_run = after_run}));
  absl::Notification fatal;
  options_.on_fatal = [&](const absl::Status&) { fatal.Notify(); };
  options_.probe_listen = "127.0.0.1:0";
  lost = true;
  EXPECT_THAT(Server::Start(*decoder_, options_), Fails(StatusCode::kInternal, "cannot warm up"));
  lost = false;
  Restart();
  EXPECT_EQ(HealthOf(server_->address()), Health::SERVING);

  lost = true;
  Frames frames;
  const auto session = OpenSession(clip_.Open(), frames);
  session->Send(v1::DATA_TYPE_FLOAT32, v1::LAYOUT_CTHW, clip_.Bytes(0, 3)).IgnoreError();
  EXPECT_THAT(session->Finish(), Fails(StatusCode::kInternal, "illegal address"));
  EXPECT_TRUE(fatal.WaitForNotificationWithTimeout(absl::Seconds(20)));
  EXPECT_EQ(HealthOf(server_->address()), Health::NOT_SERVING);
  EXPECT_EQ(HealthOf(server_->probe_address()), Health::NOT_SERVING);
}

TEST_P(OperationTest, LatentsOfTheOtherVariantAreToldTheRightModel) {
  const Decoders decoders = Must(MakeDecoders(
      {Must(BuildModel(wan::SyntheticWan21(8))), Must(BuildModel(wan::SyntheticWan22(8)))},
      GetParam().Open(), /*forced=*/true));
  const auto server =
      Must(Server::Start({{"a14b", decoders[0].get()}, {"5b", decoders[1].get()}}, options_));
  const auto open = [&](const char* name, int channels) {
    v1::Open request = Clip::Seeded(1, 1, {1, 1}, channels).Open();
    request.set_model(name);
    return client::Session::Open(client::Connect(server->address()), request, {}).status();
  };
  EXPECT_THAT(open("5b", 16),
              Invalid("model 5b takes 48", "the Wan 2.1 VAE", "model a14b takes them"));
  EXPECT_THAT(open("a14b", 48), Invalid("model a14b takes 16", "TI2V-5B", "model 5b takes them"));
  EXPECT_THAT(open("5b", 48), IsOk());
}

TEST_P(OperationTest, SeveralModelsShareADeviceAndKeepTheirBytes) {
  Serve(Must(LoadModel("tests/demo/model")));
  const Frames demo = Decode(clip_);
  server_.reset();
  ServeSeededModel();
  const Frames seeded = Decode(clip_);
  server_.reset();

  const Decoders decoders = Must(
      MakeDecoders({Must(LoadModel("tests/demo/model")), Must(BuildModel(wan::SyntheticWan21(4)))},
                   GetParam().Open(), /*forced=*/true));
  const auto& first = decoders[0];
  const auto& second = decoders[1];
  EXPECT_THAT(Server::Start({{"a", first.get()}, {"a", second.get()}}, {}), Invalid("NAME=SOURCE"));
  const auto server = Must(Server::Start({{"demo", first.get()}, {"seeded", second.get()}}, {}));
  channel_ = client::Connect(server->address());
  EXPECT_EQ(Must(client::ListModels(channel_)).size(), 2);
  EXPECT_THAT(client::Session::Open(channel_, clip_.Open(), {}), Invalid("from demo, seeded"));

  Frames frames[2];
  std::vector<std::unique_ptr<client::Session>> sessions;
  for (const char* name : {"demo", "seeded"}) {
    v1::Open open = clip_.Open();
    open.set_model(name);
    sessions.push_back(OpenSession(open, frames[sessions.size()]));
  }
  for (const auto& session : sessions) {
    EXPECT_THAT(session->Send(v1::DATA_TYPE_FLOAT32, v1::LAYOUT_CTHW, clip_.Bytes(0, 3)), IsOk());
  }
  for (const auto& session : sessions) EXPECT_THAT(session->Finish(), IsOk());
  EXPECT_TRUE(frames[0] == demo && frames[1] == seeded && demo != seeded);
}

TEST_P(OperationTest, MetricsAndLogsTellTheStoryWithoutAClientsRawText) {
  options_.metrics_listen = "127.0.0.1:0";
  ServeSeededModel();
  Log log;
  v1::Open open = clip_.Open();
  open.set_model("forged\n\"line");
  EXPECT_THAT(client::Session::Open(channel_, open, {}), Fails(StatusCode::kNotFound));
  EXPECT_THAT(log.text(), HasSubstr(R"(no model "forged\n\"line")"));

  open = clip_.Open();
  open.set_first_wanted_latent(1);
  EXPECT_EQ(Decode(clip_, open).size(), 8);
  open = clip_.Open();
  open.set_frames_per_second(0.1);
  Frames unused;
  const auto live = OpenSession(open, unused);
  EXPECT_THAT(log.text(), HasSubstr("Session " + live->opened().session_id() + " opened"));
  const std::string text = Scrape();
  for (const char* line :
       {R"(sessions{state="idle"} 1)", R"(sessions{state="parked"} 0)",
        R"(opens_total{model="tested"} 2)", R"(resumes_total{model="tested"} 1)",
        R"(frames_total{model="tested"} 8)", R"(step_seconds_count{model="tested"} 2)",
        R"(queue_seconds_count{model="tested"} 1)", R"(refusals_total{code="NOT_FOUND"} 1)",
        R"(ends_total{code="OK"} 1)", "kernel_fallbacks_total 0"}) {
    EXPECT_THAT(text, HasSubstr(absl::StrCat("\nvaestream_", line, "\n")));
  }
  EXPECT_THAT(text, testing::ContainsRegex("\nvaestream_reserved_memory_bytes [1-9]"));
  EXPECT_THAT(text, testing::ContainsRegex("\nvaestream_reserved_compute_ratio [0.]*[1-9]"));
  EXPECT_THAT(text, Not(HasSubstr("forged")));
}

// None of this depends on the device.
INSTANTIATE_TEST_SUITE_P(Cpu, OperationTest, testing::Values(CpuTarget()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace vaestream
