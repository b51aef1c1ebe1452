// What only the C++ client has. Resuming itself is tested by tests/resume/scenarios.toml.
#include "client/resuming_session.h"

#include <dlfcn.h>
#include <netdb.h>

#include <atomic>
#include <future>

#include "client/test_util/fake_server.h"
#include "formats/test_util.h"

namespace {
std::vector<const char*> test_addresses;
}  // namespace

// Stands in for DNS: "replicas.test" has `test_addresses`.
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" int getaddrinfo(const char* host, const char* port, const addrinfo* hints,
                           addrinfo** found) {
  const auto real = reinterpret_cast<decltype(&getaddrinfo)>(dlsym(RTLD_NEXT, "getaddrinfo"));
  if (host == nullptr || host != std::string_view("replicas.test")) {
    return real(host, port, hints, found);
  }
  for (const char* ip : test_addresses) {
    CHECK_EQ(real(ip, port, hints, found), 0);
    found = &(*found)->ai_next;
  }
  return 0;
}

namespace vaestream::client {
namespace {

using ::absl::StatusCode;
using ::absl_testing::IsOk;
using test_util::Fails;
using test_util::FakeServer;
using test_util::Hear;
using test_util::Invalid;
using test_util::Say;
using test_util::Stream;

// Opens a session whose latents are one float16.
std::unique_ptr<ResumingSession> Open(const FakeServer& server, Callbacks callbacks,
                                      ResumeOptions options = {}) {
  v1::Open open;
  open.set_channels(1);
  open.set_height(1);
  open.set_width(1);
  return ResumingSession::Open(Replicas::Create(server.address()).value(), open,
                               std::move(callbacks), std::move(options))
      .value();
}

absl::Status SendLatent(ResumingSession& session) {
  return session.Send(v1::DATA_TYPE_FLOAT16, v1::LAYOUT_TCHW, "zz");
}

// Accepts the Open, sends a frame for the first chunk, and acknowledges nothing.
grpc::Status SendOneFrame(Stream& stream) {
  Hear(stream);
  Say(stream, "opened {frame_bytes: 1}");
  Hear(stream);
  Say(stream, "frame_part {data: 'a'}");
  while (Hear(stream).has_chunk()) {
  }
  return grpc::Status::OK;
}

TEST(ResumingSessionTest, AnErrorFromOnFrameIsNoBreak) {
  std::atomic<int> calls = 0;
  const FakeServer server([&](Stream& stream) {
    ++calls;
    return SendOneFrame(stream);
  });
  const auto session =
      Open(server, {.on_frame = [](const Frame&) { return absl::UnavailableError("no screen"); }});
  ASSERT_THAT(SendLatent(*session), IsOk());
  EXPECT_EQ(session->Finish(), absl::UnavailableError("no screen"));
  EXPECT_EQ(calls, 1);
}

TEST(ResumingSessionTest, SendBlocksAtTheWindowUntilCancelled) {
  const FakeServer server(SendOneFrame);
  const auto session = Open(server, {}, {.window_bytes = 6});
  for (int i = 0; i < 3; ++i) ASSERT_THAT(SendLatent(*session), IsOk());
  auto sender = std::async(std::launch::async, [&] { return SendLatent(*session); });
  EXPECT_EQ(sender.wait_for(std::chrono::milliseconds(200)), std::future_status::timeout);
  session->Cancel();
  EXPECT_THAT(sender.get(), Fails(StatusCode::kCancelled, "cancelled"));
}

TEST(ReplicasTest, TakesTurns) {
  const auto replicas = Replicas::Create("127.0.0.1:1, 127.0.0.2:1").value();
  for (const char* first : {"127.0.0.1:1", "127.0.0.2:1", "127.0.0.1:1"}) {
    const std::vector<Replica> order = replicas->LookUp();
    ASSERT_EQ(order.size(), 2);
    EXPECT_EQ(order[0].address, first);
  }
}

TEST(ReplicasTest, SpreadsOverANameAndLooksItUpAgain) {
  const FakeServer server(SendOneFrame);
  const std::string port = server.address().substr(server.address().find(':'));
  const auto replicas = Replicas::Create("replicas.test" + port).value();
  test_addresses = {"::1", "127.0.0.2", "127.0.0.3"};
  std::multiset<std::string> firsts;
  for (int i = 0; i < 4; ++i) {
    const std::vector<Replica> order = replicas->LookUp();
    firsts.insert(order.front().address);
    EXPECT_EQ(order.at(2).address, "[::1]" + port);
  }
  EXPECT_EQ(firsts.count("127.0.0.2" + port), 2);
  EXPECT_EQ(firsts.count("127.0.0.3" + port), 2);

  test_addresses = {"127.0.0.2", "127.0.0.1"};
  const Replica newcomer = replicas->LookUp().front();
  ASSERT_EQ(newcomer.address, server.address());
  EXPECT_EQ(newcomer.name, "replicas.test" + port);
  EXPECT_THAT(ListModels(replicas->Connect(newcomer)), IsOk());
}

// Create connects to nothing.
TEST(ReplicasTest, ChecksItsOptions) {
  const std::string token = test_util::NewFolder() / "token";
  test_util::WriteFile(token, "secret\n");
  EXPECT_THAT(Replicas::Create("localhost:1,[::1]:1", {.token_file = token}), IsOk());
  EXPECT_THAT(Replicas::Create("localhost:1,a.invalid:1", {.token_file = token}),
              Invalid("plaintext to a.invalid:1"));
  EXPECT_THAT(Replicas::Create("a.invalid:1", {.tls = true, .token_file = token}), IsOk());
  EXPECT_THAT(Replicas::Create("localhost:1,"), Invalid("empty address"));
  EXPECT_THAT(Replicas::Create("localhost:1", {.ca_file = token}), Invalid("no CERTIFICATE"));
  EXPECT_THAT(Replicas::Create("localhost:1", {.key_file = token}), Invalid("both"));
  test_util::WriteFile(token, "two\nlines");
  EXPECT_THAT(Replicas::Create("localhost:1", {.token_file = token}), Invalid("one line"));
}

}  // namespace
}  // namespace vaestream::client
