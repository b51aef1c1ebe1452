#include "client/session.h"

#include <atomic>
#include <cstdlib>
#include <future>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "client/test_util/fake_server.h"
#include "formats/test_util.h"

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
using ::testing::ElementsAre;

// Accepts the Open, for frames of 4 bytes.
void Accept(Stream& stream) {
  Hear(stream);
  Say(stream, "opened {session_id: 'a' frame_bytes: 4}");
}

grpc::Status AwaitEnd(Stream& stream) {
  while (Hear(stream).request_case() != v1::DecodeRequest::REQUEST_NOT_SET) {
  }
  return grpc::Status::OK;
}

class SessionTest : public testing::Test {
 protected:
  // A latent is 2 values.
  absl::StatusOr<std::unique_ptr<Session>> Open(const FakeServer& server) {
    v1::Open open;
    open.set_channels(2);
    open.set_height(1);
    open.set_width(1);
    return Session::Open(Connect(server.address()), open, callbacks_);
  }

  static absl::Status Send(Session& session, size_t bytes = 4) {
    return session.Send(v1::DATA_TYPE_FLOAT16, v1::LAYOUT_TCHW, std::string(bytes, 'z'));
  }

  static absl::Status SendUntilError(Session& session, std::atomic<int>& sent) {
    for (;; ++sent) {
      if (absl::Status status = Send(session, 1 << 20); !status.ok()) return status;
    }
  }

  std::vector<std::string> events_;
  Callbacks callbacks_{.on_frame =
                           [this](const Frame& frame) {
                             events_.push_back(absl::StrCat(frame.index, ":", frame.data));
                             return absl::OkStatus();
                           },
                       .on_chunk_done =
                           [this](const v1::ChunkDone& done) {
                             events_.push_back(absl::StrCat("done ", done.first_latent()));
                           }};
};

TEST_F(SessionTest, NumbersChunksAndAssemblesFramesAcrossAReset) {
  const FakeServer server([](Stream& stream) {
    Accept(stream);
    const v1::Chunk chunk = Hear(stream).chunk();
    EXPECT_EQ(chunk.latents(), 2);
    EXPECT_EQ(chunk.dtype(), v1::DATA_TYPE_FLOAT32);
    EXPECT_EQ(chunk.layout(), v1::LAYOUT_CTHW);
    EXPECT_EQ(chunk.data(), "0123456789abcdef");
    EXPECT_EQ(Hear(stream).chunk().first_latent(), 2);
    EXPECT_TRUE(Hear(stream).has_reset());
    EXPECT_EQ(Hear(stream).chunk().first_latent(), 0);
    AwaitEnd(stream);
    Say(stream, "frame_part {data: 'a'}");
    v1::DecodeResponse unknown;
    EXPECT_TRUE(unknown.ParseFromString("\x7a\x01x"));  // Field 15.
    stream.Write(unknown);
    for (const char* text :
         {"frame_part {offset: 1 data: 'bcd'}", "chunk_done {latents: 2}",
          "frame_part {frame: 1 data: 'efgh'}", "chunk_done {first_latent: 2 latents: 1}",
          "reset_done {}", "frame_part {data: 'ijkl'}", "chunk_done {latents: 1}"}) {
      Say(stream, text);
    }
    return grpc::Status::OK;
  });
  const auto session = Open(server).value();
  EXPECT_EQ(session->opened().session_id(), "a");
  EXPECT_THAT(Send(*session, 6), Invalid("6 bytes", "latents of 4 bytes"));
  EXPECT_THAT(Send(*session, 0), Invalid("0 bytes"));
  EXPECT_THAT(session->Send({}, v1::LAYOUT_CTHW, "1234"), Invalid("dtype"));
  EXPECT_THAT(session->Send(v1::DATA_TYPE_FLOAT32, v1::LAYOUT_CTHW, "0123456789abcdef"), IsOk());
  EXPECT_THAT(Send(*session), IsOk());
  EXPECT_THAT(session->Reset(), IsOk());
  EXPECT_THAT(Send(*session), IsOk());
  EXPECT_THAT(session->Finish(), IsOk());
  EXPECT_THAT(events_, ElementsAre("0:abcd", "done 0", "1:efgh", "done 2", "0:ijkl", "done 0"));
  session->Cancel();
  EXPECT_THAT(session->Finish(), IsOk());
  EXPECT_THAT(Send(*session), Fails(StatusCode::kFailedPrecondition, "finished"));
}

TEST_F(SessionTest, FramesMayLagButMustBeFlushed) {
  std::atomic<bool> flushes = true;
  const FakeServer server([&](Stream& stream) {
    Hear(stream);
    Say(stream, "opened {frame_bytes: 1 model {temporal_stride: 2 lookahead_latents: 1}}");
    AwaitEnd(stream);
    for (const char* text :
         {"chunk_done {latents: 1}", "frame_part {data: 'a'}", "reset_done {}",
          "frame_part {data: 'b'}", "frame_part {frame: 1 data: 'c'}", "chunk_done {latents: 2}"}) {
      Say(stream, text);
    }
    if (flushes) Say(stream, "frame_part {frame: 2 data: 'd'}");
    return grpc::Status::OK;
  });
  const auto decode = [&] {
    const auto session = Open(server).value();
    EXPECT_THAT(Send(*session), IsOk());
    EXPECT_THAT(session->Reset(), IsOk());
    EXPECT_THAT(Send(*session, 8), IsOk());
    return session->Finish();
  };
  EXPECT_THAT(decode(), IsOk());
  EXPECT_THAT(events_, ElementsAre("done 0", "0:a", "0:b", "1:c", "done 0", "2:d"));
  flushes = false;
  EXPECT_THAT(decode(), Fails(StatusCode::kInternal, "after 2 frames", "2 latents give 3"));
}

TEST_F(SessionTest, OpenFailsUnlessTheServerOpens) {
  const FakeServer refusing([](Stream&) { return grpc::Status(grpc::NOT_FOUND, "no model"); });
  EXPECT_THAT(Open(refusing), Fails(StatusCode::kNotFound, "no model"));
  const FakeServer silent([](Stream&) { return grpc::Status::OK; });
  EXPECT_THAT(Open(silent), Fails(StatusCode::kInternal, "without Opened"));
}

TEST_F(SessionTest, SendGivesTheServersErrorAfterEarlierFrames) {
  const FakeServer server([](Stream& stream) {
    Accept(stream);
    Hear(stream);
    for (int i = 0; i < 20; ++i)
      Say(stream, absl::StrCat("frame_part {data: 'abcd' frame: ", i, "}"));
    return grpc::Status(grpc::INVALID_ARGUMENT, "NaN");
  });
  callbacks_.on_frame = [record = callbacks_.on_frame](const Frame& frame) {
    absl::SleepFor(absl::Milliseconds(5));  // So that a write fails while frames are unread.
    return record(frame);
  };
  const auto session = Open(server).value();
  std::atomic<int> sent = 0;
  EXPECT_THAT(SendUntilError(*session, sent), Invalid("NaN"));
  EXPECT_EQ(events_.size(), 20);
  EXPECT_THAT(session->Finish(), Invalid("NaN"));
}

TEST_F(SessionTest, CatchesAServerThatBreaksTheProtocol) {
  const std::string done = "chunk_done {latents: 1}";
  const std::pair<std::vector<std::string>, std::string> cases[] = {
      {{"frame_part {frame: 1 data: 'abcd'}"}, "in place of frame 0"},
      {{"frame_part {data: 'ab'}", "frame_part {offset: 3 data: 'd'}"}, "at offset 2"},
      {{"frame_part {data: 'abcde'}"}, "5 bytes"},
      {{done, "frame_part {data: 'ab'}"}, "ended within frame 0"},
      {{}, "1 unacknowledged"},
      {{"chunk_done {latents: 2}"}, "out of turn"},
      {{done, done}, "out of turn"},
      {{"reset_done {}"}, "a Reset out of turn"},
      {{"opened {frame_bytes: 4}"}, "twice"},
  };
  for (const auto& [responses, words] : cases) {
    const FakeServer server([&](Stream& stream) {
      Accept(stream);
      AwaitEnd(stream);
      for (const std::string& text : responses) Say(stream, text);
      return grpc::Status::OK;
    });
    const auto session = Open(server).value();
    EXPECT_THAT(Send(*session), IsOk());
    EXPECT_THAT(session->Finish(), Fails(StatusCode::kInternal, words));
  }
}

TEST_F(SessionTest, JpegFramesVaryInSizeUpToTheBound) {
  const std::pair<std::string, std::string> endings[] = {
      {"frame_bytes: 7 data: 'a'", "to have 7 bytes, and Opened allows from 1 to 6"},
      {"data: ''", "to have 0 bytes"},
      {"frame_bytes: 1 data: 'ab'", "has 2 bytes, and it announced 1"}};
  for (const auto& [last, words] : endings) {
    const FakeServer server([&](Stream& stream) {
      Hear(stream);
      Say(stream, "opened {format: PIXEL_FORMAT_JPEG frame_bytes: 6}");
      Say(stream, "frame_part {frame_bytes: 2 data: 'ab'}");
      Say(stream, "frame_part {frame: 1 frame_bytes: 5 data: 'cd'}");
      Say(stream, "frame_part {frame: 1 frame_bytes: 5 offset: 2 data: 'efg'}");
      Say(stream, absl::StrCat("frame_part {frame: 2 ", last, "}"));
      return AwaitEnd(stream);
    });
    EXPECT_THAT(Open(server).value()->Finish(), Fails(StatusCode::kInternal, words));
    EXPECT_THAT(std::exchange(events_, {}), ElementsAre("0:ab", "1:cdefg"));
  }
}

TEST_F(SessionTest, EndingMakesItHalfClose) {
  const FakeServer server([](Stream& stream) {
    Say(stream, "ending {}");
    AwaitEnd(stream);
    return grpc::Status(grpc::NOT_FOUND, "no model");
  });
  EXPECT_THAT(Open(server), Fails(StatusCode::kNotFound, "no model"));
}

TEST_F(SessionTest, AnErrorFromOnFrameEndsTheStream) {
  const FakeServer server([](Stream& stream) {
    Accept(stream);
    Say(stream, "frame_part {data: 'abcd'}");
    Say(stream, "frame_part {frame: 1 data: 'abcd'}");
    return AwaitEnd(stream);
  });
  int calls = 0;
  callbacks_.on_frame = [&](const Frame&) { return absl::DataLossError(absl::StrCat(++calls)); };
  EXPECT_THAT(Open(server).value()->Finish(), Fails(StatusCode::kDataLoss, "1"));
  EXPECT_EQ(calls, 1);
}

TEST_F(SessionTest, SendBlocksUnderBackPressureUntilCancelled) {
  absl::Notification release;
  const FakeServer server([&](Stream& stream) {
    Accept(stream);
    release.WaitForNotification();
    return grpc::Status::OK;
  });
  const auto session = Open(server).value();
  std::atomic<int> sent = 0;
  auto sender = std::async(std::launch::async, [&] { return SendUntilError(*session, sent); });
  absl::SleepFor(absl::Milliseconds(500));
  EXPECT_LT(sent, 64);
  session->Cancel();
  EXPECT_THAT(sender.get(), Fails(StatusCode::kCancelled, "cancelled"));
  release.Notify();
}

TEST_F(SessionTest, TheDestructorCancels) {
  absl::Notification ended;
  const FakeServer server([&](Stream& stream) {
    Accept(stream);
    while (stream.Write({})) {
    }
    ended.Notify();
    return grpc::Status::OK;
  });
  EXPECT_THAT(Open(server), IsOk());
  EXPECT_TRUE(ended.WaitForNotificationWithTimeout(absl::Seconds(20)));
}

TEST_F(SessionTest, FramesMayExceedTheMessageLimit) {
  constexpr int kParts = 5;
  constexpr int kFrames = 100;
  const FakeServer server([](Stream& stream) {
    Hear(stream);
    Say(stream, absl::StrCat("opened {frame_bytes: ", kParts << 20, "}"));
    v1::DecodeResponse response;
    v1::FramePart& part = *response.mutable_frame_part();
    for (int i = 0; i < kFrames * kParts; ++i) {
      part.set_frame(i / kParts);
      part.set_offset(i % kParts << 20);
      part.mutable_data()->assign(1 << 20, static_cast<char>(i));
      stream.Write(response);
    }
    return grpc::Status::OK;
  });
  int parts = 0;
  callbacks_.on_frame = [&](const Frame& frame) {
    for (size_t at = 0; at < frame.data.size(); at += 1 << 20) {
      EXPECT_EQ(frame.data[at], static_cast<char>(parts++));
    }
    return absl::OkStatus();
  };
  EXPECT_THAT(Open(server).value()->Finish(), IsOk());
  EXPECT_EQ(parts, kFrames * kParts);
}

TEST(ConnectTest, LoopbackBypassesAProxy) {
  const FakeServer server(AwaitEnd);
  const FakeServer proxy(AwaitEnd);  // It does not speak HTTP/1, so nothing gets through it.
  setenv("grpc_proxy", ("http://" + proxy.address()).c_str(), 1);
  setenv("no_grpc_proxy", "", 1);
  const std::string port = server.address().substr(server.address().find(':'));
  for (const std::string host : {"127.0.0.1", "localhost", "dns:///localhost", "ipv4:127.0.0.1"}) {
    EXPECT_EQ(ListModels(Connect(host + port)).value().at(0).name(), "fake");
  }
  unsetenv("grpc_proxy");
}

}  // namespace
}  // namespace vaestream::client
