// Real server processes, ended at seeded points, must not change a byte. It runs in a folder that
// holds ./vaestream and tests/demo/. $VAESTREAM_RESUME_TRIALS sets the number of trials.
#include <atomic>
#include <cstdlib>
#include <deque>
#include <map>
#include <random>

#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "client/resuming_session.h"
#include "formats/mapped_file.h"
#include "formats/npy.h"
#include "kernels/selfcheck/seeded.h"
#include "kernels/test_util/targets.h"
#include "tests/resume/process.h"
#include "tests/resume/relay.h"

namespace vaestream {
namespace {

constexpr int kChannels = 16;
// The history that a server announces lies between these, by how many layers use Winograd.
constexpr int kHistory = 38;
constexpr int kLongestHistory = 44;
constexpr int kLatents = 56;
// The most that a client leaves unacknowledged, so a server is never far ahead of a signal's point.
constexpr int kWindowLatents = 4;

constexpr int FirstFrameOf(int latent) { return latent == 0 ? 0 : 4 * latent - 3; }
constexpr int kFrames = FirstFrameOf(kLatents);

enum Point { kMidFrame, kMidReplay, kAfterHistory, kBeforeFirstFrame, kWithinHistory, kPoints };
constexpr const char* kPointNames[] = {"in mid-frame", "in mid-replay", "after the history",
                                       "before the first frame", "within the history"};

class ResumeTest : public TargetTest {
 protected:
  struct Run {
    std::string servers;
    int chunk = 3;
    std::function<void(const client::Frame&)> on_frame;
    std::function<void(const client::ResumingSession&)> before_last_chunk = [](const auto&) {};
    std::string last_server;  // Set by Decode.
  };

  std::unique_ptr<Process> StartServer() const {
    return std::make_unique<Process>(std::vector<std::string>{
        "serve", "--listen", "127.0.0.1:0", "--model",
        on_gpu() ? "synthetic:wan2.1" : "tests/demo/model", "--operators", GetParam().set,
        "--precision", std::string(Name(GetParam().precision))});
  }

  std::string_view Latents(int first, int count) const {
    const std::string_view all(reinterpret_cast<const char*>(values_.data()), 4 * values_.size());
    return all.substr(first * latent_bytes_, count * latent_bytes_);
  }

  absl::Status Decode(Run& run) const {
    v1::Open open;
    open.set_channels(kChannels);
    open.set_height(latent_.height);
    open.set_width(latent_.width);
    open.set_space(v1::LATENT_SPACE_NORMALIZED);
    // Floats hide nothing. On a GPU, frames of RGB8 are large enough to travel in two parts.
    open.set_format(on_gpu() ? v1::PIXEL_FORMAT_RGB8 : v1::PIXEL_FORMAT_FLOAT32);
    const auto on_frame = [&](const client::Frame& frame) {
      run.on_frame(frame);
      return absl::OkStatus();
    };
    const auto session =
        client::ResumingSession::Open(Must(client::Replicas::Create(run.servers)), open, {on_frame},
                                      {.window_bytes = kWindowLatents * latent_bytes_});
    if (!session.ok()) return session.status();
    for (int first = 0; first < kLatents; first += run.chunk) {
      if (first + run.chunk >= kLatents) run.before_last_chunk(**session);
      // Finish repeats any error.
      (*session)
          ->Send(v1::DATA_TYPE_FLOAT32, v1::LAYOUT_TCHW, Latents(first, run.chunk))
          .IgnoreError();
    }
    const absl::Status status = (*session)->Finish();
    run.last_server = (*session)->address();
    return status;
  }

  // Ends `victim` with `signal` at a seeded `point`. In mid-replay, `earlier` is killed first.
  void Trial(int seed, Point point, int signal, Process& victim, Process* earlier,
             Process& survivor, const std::vector<std::string>& unbroken) const {
    std::mt19937 random(seed);
    const auto draw = [&](size_t low, size_t high) { return low + random() % (high - low); };
    const size_t frame_bytes = unbroken.front().size();
    // A signal from here on might find the server with the whole clip.
    const int last_frame = FirstFrameOf(kLatents - kWindowLatents - 3);
    std::atomic<size_t> frames = 0;
    std::atomic<int> frames_at_signal = -1;
    const auto strike = [&] {
      frames_at_signal = static_cast<int>(frames);
      victim.Signal(signal);
      return signal == SIGTERM;  // A draining server keeps its connection.
    };

    size_t at_frame = SIZE_MAX;
    std::optional<Relay> relay;
    if (point == kWithinHistory) at_frame = draw(0, FirstFrameOf(kHistory));
    if (point == kAfterHistory) at_frame = draw(FirstFrameOf(kLongestHistory + 1), last_frame);
    if (point == kBeforeFirstFrame || point == kMidFrame) {
      // The first 400 bytes span the handshake and Opened.
      const size_t frames_in_reach = signal == SIGKILL ? kFrames : last_frame;
      const size_t bytes =
          point == kMidFrame ? draw(2 * frame_bytes, frames_in_reach * frame_bytes) : draw(0, 400);
      relay.emplace(victim.address(), Relay::Direction::kToClient, bytes, strike);
    }
    if (point == kMidReplay) {
      const int latent = static_cast<int>(draw(12, kLatents - kWindowLatents - 3));
      at_frame = FirstFrameOf(latent);
      // Past the handshake and Open, and short of the end of the tail.
      const size_t bytes = draw(1000 + latent_bytes_, std::min(latent, kHistory) * latent_bytes_);
      const absl::Duration head_start = absl::Microseconds(draw(0, 5000));
      relay.emplace(victim.address(), Relay::Direction::kToServer, bytes, [&, head_start] {
        absl::SleepFor(head_start);
        return strike();
      });
    }

    Run run{.servers =
                absl::StrCat(earlier != nullptr ? earlier->address() + "," : "",
                             relay ? relay->address() : victim.address(), ",", survivor.address()),
            .chunk = static_cast<int>(draw(1, 4))};
    run.on_frame = [&](const client::Frame& frame) {
      EXPECT_EQ(frame.index, frames++);
      EXPECT_TRUE(frame.data == unbroken.at(frame.index)) << "frame " << frame.index << " differs";
      if (frame.index != at_frame) return;
      if (earlier != nullptr) return earlier->Signal(SIGKILL);
      strike();
    };
    // A draining server would be right to finish a clip that it had, and then nothing is tested.
    run.before_last_chunk = [&](const client::ResumingSession& session) {
      const absl::Time deadline = absl::Now() + absl::Seconds(30);
      while (signal == SIGTERM && session.address() != survivor.address() &&
             absl::Now() < deadline) {
        absl::SleepFor(absl::Milliseconds(2));
      }
    };
    ASSERT_THAT(Decode(run), IsOk());
    EXPECT_EQ(frames, kFrames);
    EXPECT_EQ(run.last_server, survivor.address());
    ASSERT_GE(frames_at_signal, 0) << "the signal was never sent";
    if (point == kBeforeFirstFrame) {
      EXPECT_EQ(frames_at_signal, 0);
    }
    EXPECT_EQ(victim.Wait(), signal == SIGKILL ? 128 + SIGKILL : 0);
  }

  const Extent latent_ = on_gpu() ? Extent{60, 104} : Extent{2, 3};
  const size_t latent_bytes_ = latent_.pixels() * kChannels * sizeof(float);
  const std::vector<float> values_ = SeededValues(1, latent_.pixels() * kChannels * kLatents, 2);
};

TEST_P(ResumeTest, ASignalAtAnyPointChangesNoByte) {
  const char* asked = std::getenv("VAESTREAM_RESUME_TRIALS");
  const int trials = asked != nullptr ? std::stoi(asked) : on_gpu() ? 4 : 10;
  const std::unique_ptr<Process> survivor = StartServer();
  // Started ahead of their trials, since a server on a GPU takes seconds.
  std::deque<std::unique_ptr<Process>> spares;
  const auto take_server = [&] {
    spares.push_back(StartServer());
    std::unique_ptr<Process> server = std::move(spares.front());
    spares.pop_front();
    return server;
  };
  for (int i = 0; i < 2; ++i) spares.push_back(StartServer());

  std::vector<std::string> unbroken;
  Run run{.servers = survivor->address(),
          .on_frame = [&](const client::Frame& frame) { unbroken.emplace_back(frame.data); }};
  ASSERT_THAT(Decode(run), IsOk());
  ASSERT_EQ(unbroken.size(), kFrames);
  ASSERT_TRUE(unbroken[kFrames - 1] != unbroken[kFrames - 5]);

  std::map<std::string, int> passed;
  for (int trial = 0; trial < trials; ++trial) {
    const auto point = static_cast<Point>(trial % kPoints);
    const int signal = trial % 2 == 0 ? SIGKILL : SIGTERM;
    const std::string kind = absl::StrCat("SIG", sigabbrev_np(signal), " ", kPointNames[point]);
    SCOPED_TRACE(absl::StrCat("trial ", trial, ": ", kind));
    const std::unique_ptr<Process> earlier = point == kMidReplay ? take_server() : nullptr;
    Trial(trial, point, signal, *take_server(), earlier.get(), *survivor, unbroken);
    if (HasFailure()) return;
    ++passed[kind];
  }
  for (const auto& [kind, count] : passed) absl::PrintF("SUMMARY: %d passed, %s\n", count, kind);
}

TEST_P(ResumeTest, SeekingAndCuttingChangeNoByte) {
  const std::unique_ptr<Process> servers[] = {StartServer(), StartServer()};
  const std::filesystem::path folder = test_util::NewFolder();
  const int64_t shape[] = {1, kLatents, kChannels, latent_.height, latent_.width};
  test_util::WriteFile(folder / "in.npy",
                       absl::StrCat(NpyHeader("<f4", shape), Latents(0, kLatents)));
  const auto decode = [&](int from_latent, int parallel) {
    Process client(
        {"decode", folder / "in.npy", "-o", folder / "out.npy", "--space", "normalized", "--layout",
         "btchw", "--server", absl::StrCat(servers[0]->address(), ",", servers[1]->address()),
         "--from-latent", absl::StrCat(from_latent), "--parallel", absl::StrCat(parallel)});
    EXPECT_EQ(client.Wait(), 0);
    return Must(MappedFile::Open(folder / "out.npy"));
  };
  const MappedFile unbroken = decode(0, 1);
  const size_t frame_bytes = latent_.pixels() * 64 * 3;
  for (const auto& [from_latent, parallel] : {std::pair(49, 1), {0, 5}, {37, 2}}) {
    SCOPED_TRACE(absl::StrCat("--from-latent ", from_latent, " --parallel ", parallel));
    const MappedFile file = decode(from_latent, parallel);
    const int frames = kFrames - FirstFrameOf(from_latent);
    const std::string header =
        NpyHeader("|u1", {{frames, 8 * latent_.height, 8 * latent_.width, 3}});
    ASSERT_TRUE(file.bytes().starts_with(header));
    EXPECT_TRUE(file.bytes().substr(header.size()) ==
                unbroken.bytes().substr(unbroken.bytes().size() - frames * frame_bytes));
  }
  std::filesystem::remove_all(folder);
}

// Each target costs several servers, so on a GPU these are the two tiers of the best set.
VAESTREAM_ON_TARGETS(Cpu, ResumeTest, {CpuTarget()});
VAESTREAM_ON_TARGETS(Gpu, ResumeTest, {GpuTargets().front()});
VAESTREAM_ON_GPU_INT8(ResumeTest);

}  // namespace
}  // namespace vaestream
