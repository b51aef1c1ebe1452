// What well-behaved clients see.
#include <atomic>
#include <cmath>
#include <deque>
#include <random>

#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "decoder/families/wan/statistics.h"
#include "decoder/families/wan/synthetic.h"
#include "tests/test_util/harness.h"

namespace vaestream {

// The example in docs/clients.md, which the build extracts.
absl::Status Play(const std::string& addresses, const std::vector<std::string>& chunks,
                  const std::function<void(std::string_view)>& show);

namespace {

using StreamTest = ServerTest;

TEST_P(StreamTest, AnyChunkingGivesTheSameBytes) {
  ServeSeededModel();
  const Clip clip = Clip::Seeded(1, 21, {8, 8});
  const Frames whole = Decode(clip);
  ASSERT_EQ(whole.size(), 81);
  for (const std::vector<int>& chunks : {std::vector(7, 3), std::vector(21, 1), {1, 5, 15}}) {
    EXPECT_TRUE(Decode(clip, clip.Open(), chunks) == whole) << testing::PrintToString(chunks);
  }
  for (const auto& [latents, frames] : {std::pair(1, 1), {2, 5}, {3, 9}, {17, 65}}) {
    EXPECT_EQ(Decode(Clip::Seeded(2, latents, {1, 7})).size(), frames);
  }
}

TEST_P(StreamTest, Wan22GivesTheSameBytesInAnyChunksAndFromATail) {
  Serve(Must(BuildModel(wan::SyntheticWan22(on_gpu() ? 64 : 8))));
  const int history = decoder_->schedule().history();
  const Clip clip = Clip::Seeded(1, history + 4, {2, 3}, /*channels=*/48);
  const Frames whole = Decode(clip);
  ASSERT_EQ(whole.front().size(), sizeof(float) * 32 * 48 * 3);
  for (const std::vector<int>& chunks : {std::vector(7, 3), std::vector(21, 1), {1, 5, 15}}) {
    EXPECT_TRUE(Decode(clip, clip.Open(), chunks) == whole) << testing::PrintToString(chunks);
  }
  for (const auto& [latents, frames] : {std::pair(1, 1), {2, 5}, {3, 9}, {17, 65}}) {
    EXPECT_TRUE(Decode(clip.First(latents)) == Frames(whole.begin(), whole.begin() + frames));
  }
  v1::Open tail = clip.Open();
  tail.set_first_latent(2);
  tail.set_first_wanted_latent(history + 2);
  EXPECT_TRUE(Decode(clip, tail) == Frames(whole.end() - 8, whole.end()));
}

TEST_P(StreamTest, AnyInterleavingGivesTheSameBytes) {
  ServeSeededModel();
  const std::vector<Clip> clips = {Clip::Seeded(1, 9, {3, 5}), Clip::Seeded(2, 12, {3, 5}),
                                   Clip::Seeded(3, 10, {4, 2})};
  const std::vector<Frames> solo = {Decode(clips[0]), Decode(clips[1]), Decode(clips[2])};
  std::mt19937 random(3);
  for (int trial = 0; trial < 8; ++trial) {
    std::vector<Frames> frames(clips.size());
    std::vector<std::unique_ptr<client::Session>> sessions(clips.size());
    std::vector<int> sent(clips.size());
    while (sent != std::vector{9, 12, 10}) {
      const size_t s = random() % clips.size();
      const int count = std::min<int>(1 + random() % 3, clips[s].latents - sent[s]);
      if (count == 0) continue;
      if (sent[s] == 0) sessions[s] = OpenSession(clips[s].Open(), frames[s]);
      ASSERT_THAT(
          sessions[s]->Send(v1::DATA_TYPE_FLOAT32, v1::LAYOUT_CTHW, clips[s].Bytes(sent[s], count)),
          IsOk());
      sent[s] += count;
    }
    for (const auto& session : sessions) EXPECT_THAT(session->Finish(), IsOk());
    EXPECT_TRUE(frames == solo) << "trial " << trial;
  }
}

TEST_P(StreamTest, SpacesLayoutsAndTypesAgree) {
  ServeSeededModel();
  // Sixteenths below 2 are exact in every type.
  Clip clip = Clip::Seeded(4, 3, {2, 3});
  for (float& value : clip.values) value = std::trunc(value * 16) / 16;
  const Frames expected = Decode(clip);

  for (const auto& [type, dtype] :
       {std::pair(v1::DATA_TYPE_FLOAT16, DType::kFp16), {v1::DATA_TYPE_BFLOAT16, DType::kBf16}}) {
    Frames frames;
    const auto session = OpenSession(clip.Open(), frames);
    EXPECT_THAT(session->Send(type, v1::LAYOUT_TCHW, clip.Bytes(0, 3, v1::LAYOUT_TCHW, dtype)),
                IsOk());
    EXPECT_THAT(session->Finish(), IsOk());
    EXPECT_TRUE(frames == expected) << Name(dtype);
  }

  const LatentStatistics statistics = wan::Wan21Statistics();
  for (size_t i = 0; i < clip.values.size(); ++i) {
    const size_t channel = i / (clip.values.size() / 16);
    clip.values[i] = clip.values[i] * statistics.std[channel] + statistics.mean[channel];
  }
  v1::Open raw = clip.Open();
  raw.set_space(v1::LATENT_SPACE_RAW);
  EXPECT_TRUE(Decode(clip, raw) == expected);
}

TEST_P(StreamTest, ResetStartsANewClipAndATailContinuesOne) {
  ServeSeededModel();
  const int history = decoder_->schedule().history();
  const Clip clip = Clip::Seeded(5, history + 6, {2, 2});
  const Frames whole = Decode(clip);

  v1::Open tail = clip.Open();
  tail.set_first_latent(4);
  tail.set_first_wanted_latent(history + 4);
  Frames frames;
  const auto session = OpenSession(tail, frames);
  EXPECT_EQ(session->opened().model().history_latents(), 44);
  EXPECT_FALSE(session->opened().short_history());
  v1::Open shallow = tail;
  shallow.set_first_latent(history + 4 - 38);
  EXPECT_EQ(OpenSession(shallow, frames)->opened().short_history(), history > 38);
  EXPECT_THAT(session->Send(v1::DATA_TYPE_FLOAT32, v1::LAYOUT_CTHW, clip.Bytes(4, history + 2)),
              IsOk());
  EXPECT_THAT(session->Reset(), IsOk());
  EXPECT_THAT(session->Send(v1::DATA_TYPE_FLOAT32, v1::LAYOUT_CTHW, clip.Bytes(0, 3)), IsOk());
  EXPECT_THAT(session->Finish(), IsOk());

  Frames expected(whole.end() - 8, whole.end());
  expected.insert(expected.end(), whole.begin(), whole.begin() + 9);
  EXPECT_TRUE(frames == expected);
}

TEST_P(StreamTest, TheExampleInTheDocsPlaysAClip) {
  ServeSeededModel();
  const Clip clip = Clip::Seeded(6, 2, {60, 104});
  const auto chunk = [&](int at) { return clip.Bytes(at, 1, v1::LAYOUT_TCHW, DType::kBf16); };
  std::vector<size_t> sizes;
  const auto show = [&](std::string_view frame) { sizes.push_back(frame.size()); };
  EXPECT_THAT(Play(server_->address(), {chunk(0), chunk(1)}, show), IsOk());
  EXPECT_EQ(sizes, std::vector<size_t>(5, size_t{480} * 832 * 3));
}

VAESTREAM_ON_ALL_TARGETS(StreamTest);
VAESTREAM_ON_GPU_INT8(StreamTest);

class ParkingTest : public ServerTest {
 protected:
  // A session that takes one chunk at a time.
  struct Caller {
    Caller(const std::shared_ptr<grpc::Channel>& channel, const Clip& clip) : clip(clip) {
      const auto on_frame = [this](const client::Frame& frame) {
        frames.emplace_back(frame.data);
        return absl::OkStatus();
      };
      const auto on_chunk_done = [this](const v1::ChunkDone& chunk) {
        took = absl::Now() - sent_at;
        last = chunk;
        done += chunk.latents();
      };
      session = Must(client::Session::Open(channel, clip.Open(v1::PIXEL_FORMAT_RGB8),
                                           {.on_frame = on_frame, .on_chunk_done = on_chunk_done}));
    }

    void SendUpTo(int end) {
      const std::string bytes = clip.Bytes(done, end - done);
      sent_at = absl::Now();
      ASSERT_THAT(session->Send(v1::DATA_TYPE_FLOAT32, v1::LAYOUT_CTHW, bytes), IsOk());
      ASSERT_TRUE(Eventually([&] { return done == end; }));
    }

    const Clip& clip;
    Frames frames;
    absl::Time sent_at;
    absl::Duration took;
    v1::ChunkDone last;
    std::atomic<int> done = 0;
    std::unique_ptr<client::Session> session;
  };

  static bool full_size() { return on_gpu() && GetParam().dtype() != DType::kFp32; }
  static Extent size() { return full_size() ? Extent{60, 104} : Extent{3, 5}; }
};

TEST_P(ParkingTest, AParkedSessionHoldsNoMemoryAndWakesWithTheSameBytes) {
  options_.limits.park_time = absl::Milliseconds(200);
  ServeSeededModel();
  const size_t baseline = WeightsBytes(*decoder_, {size()});
  const int history = decoder_->schedule().history();
  const Clip clip = Clip::Seeded(7, history + 8, size());
  const Frames expected = Decode(clip, clip.Open(v1::PIXEL_FORMAT_RGB8));

  Caller caller(channel_, clip);
  const auto park_then_send_one = [&] {
    ASSERT_TRUE(Eventually([&] { return device().allocated_bytes() == baseline; }));
    EXPECT_EQ(server_->stats().parked, 1);
    caller.SendUpTo(caller.done + 1);
  };
  for (const int parked_at : {0, 1, 7, history}) {
    if (parked_at > caller.done) caller.SendUpTo(parked_at);
    park_then_send_one();
  }
  caller.SendUpTo(history + 2);
  double steps = INFINITY;
  double least_ms = INFINITY;
  for (int trial = 0; trial < 3; ++trial) {
    park_then_send_one();
    const absl::Duration waking = caller.took;
    caller.SendUpTo(caller.done + 1);
    const double ms = absl::ToDoubleMilliseconds(waking - caller.took);
    absl::PrintF("%s: rebuilding took %.1f ms, or %.1f steps of %.1f ms\n", GetParam().name(), ms,
                 ms / caller.last.decode_ms(), caller.last.decode_ms());
    steps = std::min(steps, ms / caller.last.decode_ms());
    least_ms = std::min(least_ms, ms);
  }
  EXPECT_THAT(caller.session->Finish(), IsOk());
  EXPECT_TRUE(caller.frames == expected);
  // Small frames cost their launches rather than their arithmetic.
  if (!full_size()) return;
  if (device().name().find("H100") != std::string::npos) {
    EXPECT_LE(least_ms, GetParam().set == "sm90" && GetParam().dtype() == DType::kFp16 ? 125 : 250);
  }
  // With Winograd on the last and costliest stage, each of its layers reaches a whole latent back.
  if (decoder_->schedule().layers().end()[-2].fused.tile_frames() == 0) {
    EXPECT_LE(steps, 8);
  }
}

TEST_P(ParkingTest, TwoHundredSessionsFitOneDevice) {
  ServeSeededModel();
  const Clip clip = Clip::Seeded(8, 3, size());
  const Frames expected = Decode(clip, clip.Open(v1::PIXEL_FORMAT_RGB8));
  std::deque<Caller> callers;
  for (int i = 0; i < 200; ++i) {
    callers.emplace_back(channel_, clip).SendUpTo(1);
    if (i == 9 && !full_size()) device().set_memory_limit(device().allocated_bytes());
  }
  const Scheduler::Stats stats = server_->stats();
  absl::PrintF("%s: %d of 200 sessions are parked, and %.0f MiB are in use\n", GetParam().name(),
               stats.parked, Mebibytes(device().allocated_bytes()));
  EXPECT_EQ(stats.parked + stats.idle + stats.active, 200);
  EXPECT_GT(stats.parked, 100);
  for (int i = 0; i < 200; i += 10) {
    callers[i].SendUpTo(3);
    EXPECT_TRUE(callers[i].frames == expected) << i;
  }
  for (Caller& caller : callers) EXPECT_THAT(caller.session->Finish(), IsOk());
}

VAESTREAM_ON_ALL_TARGETS(ParkingTest);
VAESTREAM_ON_GPU_INT8(ParkingTest);

}  // namespace
}  // namespace vaestream
