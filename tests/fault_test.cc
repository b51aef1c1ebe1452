// Clients that send what they should not, stop reading, or vanish.
#include <atomic>
#include <cmath>
#include <cstring>
#include <functional>
#include <random>
#include <thread>

#include "absl/synchronization/notification.h"
#include "absl/time/clock.h"
#include "tests/test_util/harness.h"
#include "vaestream/v1/decoder.grpc.pb.h"

namespace vaestream {
namespace {

using absl::StatusCode;

class FaultTest : public ServerTest {
 protected:
  struct Outcome {
    absl::Status status;
    std::string pixels;
    int responses = 0;
  };

  void SetUp() override {
    ServerTest::SetUp();
    if (IsSkipped()) return;
    ServeSeededModel();
    WeightsBytes(*decoder_, {clip_.extent, {12, 12}});  // The idle server is not using the decoder.
  }

  v1::DecodeRequest OpenRequest() const {
    v1::DecodeRequest request;
    *request.mutable_open() = clip_.Open();
    return request;
  }

  v1::DecodeRequest ChunkRequest(int first, int count) const {
    v1::DecodeRequest request;
    v1::Chunk& chunk = *request.mutable_chunk();
    chunk.set_first_latent(first);
    chunk.set_latents(count);
    chunk.set_dtype(v1::DATA_TYPE_FLOAT32);
    chunk.set_layout(v1::LAYOUT_CTHW);
    chunk.set_data(clip_.Bytes(first, count));
    return request;
  }

  // Sends `requests` as they are, which the client library would not.
  Outcome Exchange(const std::vector<v1::DecodeRequest>& requests) const {
    grpc::ClientContext context;
    const auto stream = v1::Decoder::NewStub(channel_)->Decode(&context);
    for (const v1::DecodeRequest& request : requests) stream->Write(request);
    stream->WritesDone();
    Outcome outcome;
    for (v1::DecodeResponse response; stream->Read(&response); ++outcome.responses) {
      outcome.pixels += response.frame_part().data();
    }
    const grpc::Status status = stream->Finish();
    outcome.status = {static_cast<StatusCode>(status.error_code()), status.error_message()};
    return outcome;
  }

  bool MemoryReturnsTo(size_t bytes) const {
    return Eventually([&] { return device().allocated_bytes() == bytes; });
  }

  const Clip clip_ = Clip::Seeded(1, 6, {2, 3});
};

TEST_P(FaultTest, ABadOpenIsRefusedWithItsCause) {
  struct Case {
    std::function<void(v1::Open&)> spoil;
    std::string cause;
    StatusCode code = StatusCode::kInvalidArgument;
  };
  const Case cases[] = {
      {[](v1::Open& open) { open.set_channels(48); }, "48 channels are for the VAE of Wan 2.2"},
      {[](v1::Open& open) { open.set_channels(5); }, "have 5 channels, but model tested takes 16"},
      {[](v1::Open& open) { open.clear_space(); }, "latent space is unset"},
      {[](v1::Open& open) { open.set_height(0); }, "from 1 to 2048"},
      {[](v1::Open& open) { open.set_width(UINT32_MAX); }, "from 1 to 2048"},
      {[](v1::Open& open) { open.set_first_wanted_latent(UINT64_MAX); }, "first_wanted_latent"},
      {[](v1::Open& open) { open.set_first_latent(1); }, "first_wanted_latent"},
      {[](v1::Open& open) { open.set_frames_per_second(NAN); }, "frames_per_second is nan"},
      {[](v1::Open& open) { open.set_frames_per_second(-1); }, "frames_per_second is -1"},
      {[](v1::Open& open) { open.set_frames_per_second(1e9); }, "% of the device",
       StatusCode::kResourceExhausted},
      {[](v1::Open& open) { open.set_jpeg_quality(50); }, "50, but the format is not JPEG"},
      {[](v1::Open& open) {
         open.set_format(v1::PIXEL_FORMAT_JPEG);
         open.set_jpeg_quality(101);
       },
       "jpeg_quality is 101; it must be from 1 to 100"},
      {[](v1::Open& open) { open.set_model("a\nb"); }, R"(no model "a\nb")", StatusCode::kNotFound},
      {[](v1::Open& open) { open.set_format(static_cast<v1::PixelFormat>(99)); }, "pixel format 99",
       StatusCode::kUnimplemented},
      {[](v1::Open& open) {
         open.set_height(2048);
         open.set_width(2048);
       },
       "a session of 16384x16384 needs", StatusCode::kResourceExhausted}};
  device().set_memory_limit(size_t{8} << 30);
  const int64_t allocations = device().allocations();
  for (const Case& test : cases) {
    v1::DecodeRequest request = OpenRequest();
    test.spoil(*request.mutable_open());
    const Outcome outcome = Exchange({request});
    EXPECT_THAT(outcome.status, Fails(test.code, test.cause));
    EXPECT_EQ(outcome.responses, 0);
  }
  EXPECT_EQ(device().allocations(), allocations);
  EXPECT_THAT(Exchange({}).status, Invalid("before Open"));
  EXPECT_THAT(Exchange({ChunkRequest(0, 1)}).status, Invalid("must begin with Open"));
}

TEST_P(FaultTest, ABadChunkEndsItsSessionAfterTheEarlierFrames) {
  const auto with_value = [](float value) {
    return [=](v1::DecodeRequest& request) {
      // The second latent's channel 1, row 1, column 2.
      std::memcpy(&(*request.mutable_chunk()->mutable_data())[23 * sizeof(value)], &value,
                  sizeof(value));
    };
  };
  const std::pair<std::function<void(v1::DecodeRequest&)>, std::string> cases[] = {
      {with_value(NAN), "latent 3 holds NaN in channel 1, row 1, column 2"},
      {with_value(-INFINITY), "latent 3 holds -inf"},
      {with_value(1e6), "latent 3 holds 1e+06"},
      {[](auto& r) { r.mutable_chunk()->mutable_data()->pop_back(); }, "767 bytes, but 2 latents"},
      {[](auto& r) { r.mutable_chunk()->set_latents(3); }, "need 1152"},
      {[](auto& r) { r.mutable_chunk()->set_latents(0); }, "from 1 to 4096 latents"},
      {[](auto& r) { r.mutable_chunk()->set_first_latent(4); },
       "out of order: it begins at latent 4"},
      {[](auto& r) { r.mutable_chunk()->set_first_latent(0); }, "latent 2 is next"},
      {[](auto& r) { r.mutable_chunk()->clear_dtype(); }, "dtype is unset"},
      {[](auto& r) { r.mutable_chunk()->clear_layout(); }, "layout is unset"},
      {[](auto& r) { r.Clear(); }, "the request is empty"},
      {[this](auto& r) { r = OpenRequest(); }, "only once"},
      {[](auto& r) { r.GetReflection()->MutableUnknownFields(&r)->AddLengthDelimited(2, "\xff"); },
       "not a DecodeRequest"}};

  const Frames expected = Decode(clip_);
  const std::string first_five =
      expected[0] + expected[1] + expected[2] + expected[3] + expected[4];
  Frames beside;
  const auto bystander = OpenSession(clip_.Open(), beside);
  ASSERT_THAT(bystander->Send(v1::DATA_TYPE_FLOAT32, v1::LAYOUT_CTHW, clip_.Bytes(0, 3)), IsOk());
  for (const auto& [spoil, cause] : cases) {
    v1::DecodeRequest bad = ChunkRequest(2, 2);
    spoil(bad);
    const Outcome outcome = Exchange({OpenRequest(), ChunkRequest(0, 2), bad, ChunkRequest(4, 2)});
    EXPECT_THAT(outcome.status, Invalid(cause));
    EXPECT_TRUE(outcome.pixels == first_five) << cause;
  }
  ASSERT_THAT(bystander->Send(v1::DATA_TYPE_FLOAT32, v1::LAYOUT_CTHW, clip_.Bytes(3, 3)), IsOk());
  EXPECT_THAT(bystander->Finish(), IsOk());
  EXPECT_TRUE(beside == expected);
}

TEST_P(FaultTest, CancelsInMidChunkLeakNothing) {
  const size_t baseline = device().allocated_bytes();
  const Frames expected = Decode(clip_);
  for (int i = 0; i < (on_gpu() ? 200 : 1000); ++i) {
    grpc::ClientContext context;
    const auto stream = v1::Decoder::NewStub(channel_)->Decode(&context);
    stream->Write(OpenRequest());
    stream->Write(ChunkRequest(0, 6));
    v1::DecodeResponse response;
    for (int reads = 0; reads < i % 4; ++reads) ASSERT_TRUE(stream->Read(&response));
    context.TryCancel();
    EXPECT_EQ(stream->Finish().error_code(), grpc::CANCELLED);
  }
  EXPECT_TRUE(MemoryReturnsTo(baseline));
  EXPECT_TRUE(Decode(clip_) == expected);
}

TEST_P(FaultTest, ALongClipWithAStalledReaderKeepsMemoryFlat) {
  const Clip clip = Clip::Seeded(2, 35, {4, 4});
  absl::Notification stalled;
  absl::Notification resume;
  int frames = 0;
  const auto session =
      Must(client::Session::Open(channel_, clip.Open(), {.on_frame = [&](const client::Frame&) {
                                   if (++frames == 100) stalled.Notify();
                                   if (frames == 100) resume.WaitForNotification();
                                   return absl::OkStatus();
                                 }}));
  const size_t held = device().allocated_bytes();
  std::thread sender([&] {
    for (int i = 0; i < 875 / 35; ++i) {
      EXPECT_THAT(session->Send(v1::DATA_TYPE_FLOAT32, v1::LAYOUT_CTHW, clip.Bytes(0, 35)), IsOk());
    }
  });
  stalled.WaitForNotification();
  EXPECT_EQ(Decode(clip_).size(), 21);
  EXPECT_TRUE(MemoryReturnsTo(held));
  const int64_t allocations = device().allocations();
  resume.Notify();
  sender.join();
  EXPECT_THAT(session->Finish(), IsOk());
  EXPECT_EQ(frames, 3497);
  EXPECT_EQ(device().allocations(), allocations);
}

TEST_P(FaultTest, ShutdownAnnouncesItselfAndSendsWhatItOwes) {
  grpc::ClientContext context;
  const auto stream = v1::Decoder::NewStub(channel_)->Decode(&context);
  stream->Write(OpenRequest());
  stream->Write(ChunkRequest(0, 6));
  v1::DecodeResponse response;
  while (!response.has_frame_part()) ASSERT_TRUE(stream->Read(&response));
  std::thread stopper([this] { server_.reset(); });
  int frames = 1;
  int notices = 0;
  while (stream->Read(&response)) {
    frames += response.has_frame_part();
    notices += response.has_draining();
  }
  EXPECT_EQ(stream->Finish().error_code(), grpc::UNAVAILABLE);
  stopper.join();
  EXPECT_EQ(frames, 21);
  EXPECT_EQ(notices, 1);
}

TEST_P(FaultTest, ARequestPastALimitIsRefusedBeforeAnythingIsAllocated) {
  options_.limits = {.frame = Extent{16, 24}, .chunk_bytes = 1000, .sessions = 2};
  Restart();
  Frames unused;
  const auto first = OpenSession(clip_.Open(), unused);
  const auto exhausted = [](const char* cause) {
    return Fails(StatusCode::kResourceExhausted, cause);
  };
  EXPECT_THAT(Exchange({OpenRequest(), ChunkRequest(0, 2)}).status, IsOk());
  EXPECT_THAT(Exchange({OpenRequest(), ChunkRequest(0, 3)}).status,
              exhausted("1152 bytes, and the limit is 1000"));
  v1::DecodeRequest huge = ChunkRequest(0, 1);
  huge.mutable_chunk()->mutable_data()->resize(3 << 20);
  EXPECT_THAT(Exchange({OpenRequest(), huge}).status, exhausted("larger than max"));
  ASSERT_TRUE(Eventually([&] { return server_->stats().idle == 1; }));

  const auto second = OpenSession(clip_.Open(), unused);
  const int64_t allocations = device().allocations();
  v1::DecodeRequest wide = OpenRequest();
  wide.mutable_open()->set_width(4);
  EXPECT_THAT(Exchange({wide}).status, exhausted("32x16 have more pixels than the limit of 24x16"));
  EXPECT_THAT(Exchange({OpenRequest()}).status, exhausted("2 sessions are open"));
  EXPECT_EQ(device().allocations(), allocations);
}

TEST_P(FaultTest, ExpiryHasItsOwnMessageAndFreesTheSession) {
  options_.limits.idle_time = absl::Milliseconds(300);
  Restart();
  const size_t baseline = device().allocated_bytes();
  // Enough frames to fill the transport's buffers.
  const Clip clip = Clip::Seeded(1, 200, {12, 12});
  v1::DecodeRequest open;
  *open.mutable_open() = clip.Open();
  v1::DecodeRequest chunk = ChunkRequest(0, 1);
  chunk.mutable_chunk()->set_latents(200);
  chunk.mutable_chunk()->set_data(clip.Bytes(0, 200));
  const std::pair<std::vector<v1::DecodeRequest>, std::string> cases[] = {
      {{}, "the stream expired: its client sent no Open for 300ms"},
      {{OpenRequest(), ChunkRequest(0, 1)}, "the session expired: its client sent nothing"},
      {{open, chunk}, "the session expired: its client read nothing"}};
  for (const auto& [requests, message] : cases) {
    grpc::ClientContext context;
    const auto stream = v1::Decoder::NewStub(channel_)->Decode(&context);
    for (const v1::DecodeRequest& request : requests) stream->Write(request);
    v1::DecodeResponse response;
    EXPECT_EQ(stream->Read(&response), !requests.empty());
    EXPECT_TRUE(MemoryReturnsTo(baseline));
    while (stream->Read(&response)) {
    }
    const grpc::Status status = stream->Finish();
    EXPECT_EQ(status.error_code(), grpc::DEADLINE_EXCEEDED);
    EXPECT_THAT(status.error_message(), HasSubstr(message));
  }
}

// With room for three sessions among six clients, so that parking and waking are in the mix too.
TEST_P(FaultTest, ASeededMixOfStreamsEndsAtItsStartingMemory) {
  options_.limits.park_time = absl::Milliseconds(10);
  Restart();
  const size_t baseline = device().allocated_bytes();
  const std::string expected = Exchange({OpenRequest(), ChunkRequest(0, 6)}).pixels;
  ASSERT_TRUE(MemoryReturnsTo(baseline));
  const Footprint one = decoder_->FootprintOf({clip_.extent, PixelFormat::kFloat32});
  device().set_memory_limit(baseline + 3 * (one.own + one.working) + one.workspace);

  enum Manner { kGood, kMalformed, kAbandoned, kStalled, kManners };
  std::atomic<int> served[kManners] = {};
  const auto run_stream = [&](std::mt19937& random) {
    const auto pause = [&](int most) { absl::SleepFor(absl::Milliseconds(random() % most)); };
    const int manner = random() % kManners;
    const int cut = 1 + random() % 5;
    v1::DecodeRequest open = OpenRequest();
    if (random() % 8 == 0) open.mutable_open()->set_frames_per_second(1);
    v1::DecodeRequest rest = ChunkRequest(cut, 6 - cut);
    if (manner == kMalformed) rest.mutable_chunk()->mutable_data()->resize(random() % 300);

    grpc::ClientContext context;
    const auto stream = v1::Decoder::NewStub(channel_)->Decode(&context);
    stream->Write(open);
    stream->Write(ChunkRequest(0, cut));
    pause(manner == kStalled ? 200 : 40);
    stream->Write(rest);
    pause(manner == kStalled ? 200 : 10);
    manner == kAbandoned ? context.TryCancel() : void(stream->WritesDone());
    std::string pixels;
    for (v1::DecodeResponse response; stream->Read(&response);)
      pixels += response.frame_part().data();
    const grpc::StatusCode code = stream->Finish().error_code();
    if (code == grpc::RESOURCE_EXHAUSTED && pixels.empty()) return pause(40);
    ++served[manner];
    EXPECT_TRUE(expected.starts_with(pixels));
    if (manner == kAbandoned) return;
    EXPECT_EQ(code, manner == kMalformed ? grpc::INVALID_ARGUMENT : grpc::OK);
    EXPECT_EQ(pixels.size(), expected.size() / 21 * (manner == kMalformed ? 4 * cut - 3 : 21));
  };
  std::vector<std::thread> clients;
  for (int seed = 0; seed < 6; ++seed) {
    clients.emplace_back([&, seed] {
      std::mt19937 random(seed);
      for (int i = 0; i < 25; ++i) run_stream(random);
    });
  }
  for (std::thread& client : clients) client.join();
  for (const std::atomic<int>& count : served) EXPECT_GT(count, 0);
  EXPECT_TRUE(MemoryReturnsTo(baseline));
  const Scheduler::Stats stats = server_->stats();
  EXPECT_GT(stats.wakes, 0);
  EXPECT_TRUE(Eventually([&] { return server_->stats().parked == 0; }));
  EXPECT_EQ(stats.reserved_compute, 0);
}

VAESTREAM_ON_ALL_TARGETS(FaultTest);

}  // namespace
}  // namespace vaestream
