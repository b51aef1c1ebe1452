#include "server/scheduling/scheduler.h"

#include <atomic>
#include <future>

#include "absl/synchronization/notification.h"
#include "absl/time/clock.h"
#include "decoder/families/wan/synthetic.h"
#include "decoder/runtime/test_util.h"
#include "kernels/selfcheck/seeded.h"
#include "server/scheduling/warm_up.h"

namespace vaestream {
namespace {

using absl::StatusCode;
using Handle = std::unique_ptr<Scheduler::Handle>;

class SchedulerTest : public testing::Test {
 protected:
  SchedulerTest() : decoder_(MakeLosableDecoder()) { Limit({}); }

  void Limit(const Limits& limits) {
    scheduler_.reset();
    Decoder* decoder = decoder_.get();
    scheduler_.emplace(std::vector{decoder}, limits, Must(WarmUp({&decoder, 1}, {{{8, 8}}})),
                       [this](auto&) { fatal_.Notify(); });
  }

  // Leaves room for no more than the sessions that are open.
  void FillMemory() {
    Device& device = decoder_->backend().device();
    device.set_memory_limit(device.allocated_bytes());
  }

  std::unique_ptr<Decoder> MakeLosableDecoder() {
    const auto after_run = [this](const Job&, int) {
      return device_lost_ ? absl::InternalError("illegal address") : absl::OkStatus();
    };
    return MakeDecoder(Must(BuildModel(wan::SyntheticWan21(4))),
                       CpuSetWith({.after_run = after_run,
                                   .before_bind = [this](LaunchShape) { before_bind_(); }}));
  }

  static Scheduler::View WaitFor(const Handle& handle, bool (*done)(const Scheduler::View&)) {
    const absl::Time deadline = absl::Now() + absl::Seconds(20);
    while (!done(handle->Look())) {
      CHECK(absl::Now() < deadline);
      absl::SleepFor(absl::Milliseconds(1));
    }
    return handle->Look();
  }

  // A session of 1 by `width`, with a chunk of `latents` queued unless it is refused.
  Handle Start(int latents, int width = 1, double frames_per_second = 0) {
    Handle handle = scheduler_->Open({0, {.latent = {1, width}}, frames_per_second}, [] {});
    WaitFor(handle, [](auto& view) { return view.opened || view.end; });
    Push(handle, 0, latents, width);
    return handle;
  }

  // Each latent is seeded by its index.
  static void Push(const Handle& handle, int first, int count, int width = 1) {
    std::vector<PackedLatent> latents;
    for (int i = first; i < first + count; ++i) {
      const std::vector<float> values = SeededValues(i, 16 * width, 2);
      latents.emplace_back(reinterpret_cast<const char*>(values.data()), values.size() * 4);
    }
    handle->PushChunk(first, std::move(latents));
  }

  // Takes output until `latents` have given frames, and returns those.
  static std::string Take(const Handle& handle, int latents) {
    std::string pixels;
    while (latents > 0) {
      const auto view = WaitFor(handle, [](auto& view) { return view.output.has_value(); });
      pixels += view.output->step.pixels;
      latents -= view.output->step.frames > 0;
      handle->Pop();
    }
    return pixels;
  }

  // Takes output to the end. Returns the status, or the number of frames.
  static absl::StatusOr<int> Finish(const Handle& handle, int& frames) {
    handle->CloseInput(absl::OkStatus());
    while (true) {
      const auto view = WaitFor(handle, [](auto& view) { return view.output || view.end; });
      if (view.end) return view.end->ok() ? absl::StatusOr<int>(frames) : *view.end;
      if (view.output->step.frames > 0) {
        EXPECT_EQ(view.output->step.first_frame, frames);
      }
      frames += view.output->step.frames;
      handle->Pop();
    }
  }

  static absl::StatusOr<int> Finish(const Handle& handle) {
    int frames = 0;
    return Finish(handle, frames);
  }

  std::atomic<bool> device_lost_ = false;
  std::function<void()> before_bind_ = [] {};
  absl::Notification fatal_;
  const std::unique_ptr<Decoder> decoder_;
  std::optional<Scheduler> scheduler_;
};

TEST_F(SchedulerTest, AStalledReaderStallsOnlyItself) {
  const Handle stalled = Start(50);
  EXPECT_THAT(Finish(Start(20)), absl_testing::IsOkAndHolds(77));
  EXPECT_THAT(Finish(Start(20, /*width=*/2)), absl_testing::IsOkAndHolds(77));
  EXPECT_FALSE(stalled->Look().wants_input);
  EXPECT_THAT(Finish(stalled), absl_testing::IsOkAndHolds(197));
}

TEST_F(SchedulerTest, DrainFinishesQueuedWorkAndRefusesMore) {
  const Handle running = Start(9);
  scheduler_->Drain();
  EXPECT_TRUE(running->Look().draining);
  int frames = 0;
  EXPECT_THAT(Finish(running, frames), Fails(StatusCode::kUnavailable));
  EXPECT_EQ(frames, 33);
  const Handle late = Start(1);
  EXPECT_FALSE(late->Look().opened);
  EXPECT_THAT(Finish(late), Fails(StatusCode::kUnavailable));
}

TEST_F(SchedulerTest, ALostDeviceFailsEverySession) {
  const Handle idle = Start(0);
  device_lost_ = true;
  EXPECT_THAT(Finish(Start(5)), Fails(StatusCode::kInternal, "illegal address"));
  EXPECT_TRUE(fatal_.WaitForNotificationWithTimeout(absl::Seconds(20)));
  EXPECT_THAT(Finish(idle), Fails(StatusCode::kInternal));
  EXPECT_THAT(Finish(Start(1)), Fails(StatusCode::kUnavailable));
}

TEST_F(SchedulerTest, ARealTimeSessionKeepsItsMemoryUntilItCloses) {
  Limit({.park_time = absl::ZeroDuration()});
  Handle first = Start(0, 1, /*frames_per_second=*/0.1);
  FillMemory();
  EXPECT_THAT(Finish(Start(1)), Fails(StatusCode::kResourceExhausted, "8x8 needs"));
  EXPECT_EQ(scheduler_->stats().parks, 0);
  first.reset();
  EXPECT_THAT(Finish(Start(2)), absl_testing::IsOkAndHolds(5));
}

TEST_F(SchedulerTest, ADueStepDoesNotWaitForANewSizeToBePlanned) {
  const Handle live = Start(0, 1, /*frames_per_second=*/0.1);
  // The latent arrives during the plan's first kernel, and the second waits for its frames.
  int binds = 0;
  before_bind_ = [&] {
    if (++binds == 1) Push(live, 0, 1);
    if (binds == 2) WaitFor(live, [](auto& view) { return view.output.has_value(); });
  };
  EXPECT_THAT(Finish(Start(1, /*width=*/3)), absl_testing::IsOkAndHolds(1));
  EXPECT_GT(binds, 2);
  EXPECT_THAT(Finish(live), absl_testing::IsOkAndHolds(1));
}

TEST_F(SchedulerTest, ARateThatDoesNotFitIsRefusedAtOnce) {
  Handle held = Start(0, 1, /*frames_per_second=*/0.1);
  EXPECT_GT(scheduler_->stats().reserved_compute, 0);
  const auto end = scheduler_->Open({0, {.latent = {1, 1}}, 1e9}, [] {})->Look().end;
  EXPECT_THAT(end, testing::Optional(Fails(StatusCode::kResourceExhausted, "frames a second")));
  held.reset();
  EXPECT_EQ(scheduler_->stats().reserved_compute, 0);
}

TEST_F(SchedulerTest, AStalledReaderIsParkedWithItsFrames) {
  const std::string expected = Take(Start(45), 45);
  Limit({.park_time = absl::Milliseconds(20)});
  const Handle stalled = Start(45);
  std::string pixels;
  for (const int latents : {1, 40, 4}) {
    while (scheduler_->stats().parked == 0) absl::SleepFor(absl::Milliseconds(1));
    pixels += Take(stalled, latents);
  }
  EXPECT_TRUE(pixels == expected);
  EXPECT_GE(scheduler_->stats().wakes, 1);
}

TEST_F(SchedulerTest, BusySessionsTakeTurnsInTheRoomForOne) {
  constexpr int kLatents = 2 * kStepsInTurn + 6;
  const std::string expected = Take(Start(kLatents), kLatents);
  std::vector<Handle> handles;
  handles.push_back(Start(0));
  FillMemory();
  for (int i = 0; i < 2; ++i) handles.push_back(Start(0));
  EXPECT_EQ(scheduler_->stats().parked, 2);
  std::vector<std::future<std::string>> readers;
  for (const Handle& handle : handles) {
    Push(handle, 0, kLatents);
    readers.push_back(std::async(std::launch::async, [&] { return Take(handle, kLatents); }));
  }
  for (auto& reader : readers) EXPECT_TRUE(reader.get() == expected);
  EXPECT_GT(scheduler_->stats().wakes, 3);
}

TEST_F(SchedulerTest, AParkedSessionResetsAndDrains) {
  const std::string expected = Take(Start(3), 3);
  const Handle first = Start(5);
  Take(first, 5);
  FillMemory();
  Handle second = Start(0);
  first->PushReset();
  Push(first, 0, 3);
  scheduler_->Drain();
  EXPECT_THAT(Finish(second), Fails(StatusCode::kUnavailable));
  second.reset();
  EXPECT_TRUE(Take(first, 3) == expected);
}

TEST_F(SchedulerTest, AParkedSessionMovesOnIfItsMemoryWasTakenFromOutside) {
  Limit({.park_time = absl::ZeroDuration(), .hold_time = absl::Milliseconds(200)});
  constexpr size_t kRoom = 64 << 20;
  Device& device = decoder_->backend().device();
  const size_t weights = device.allocated_bytes();
  device.set_memory_limit(weights + kRoom);
  const Handle parked = Start(0);
  while (device.allocated_bytes() > weights) absl::SleepFor(absl::Milliseconds(1));
  Buffer taken = Must(device.Allocate(kRoom));
  const absl::Time start = absl::Now();
  Push(parked, 0, 1);
  EXPECT_THAT(Finish(parked), Fails(StatusCode::kUnavailable, "could not wake"));
  EXPECT_GE(absl::Now() - start, absl::Milliseconds(200));
  taken.reset();
  EXPECT_THAT(Finish(Start(2)), absl_testing::IsOkAndHolds(5));
}

TEST(WarmUpTest, FindsAKernelThatIsWrongOnlyOnWideFrames) {
  bool wide = false;
  const auto after_run = [&](const Job& job, int) {
    if (wide && !job.outputs[0].empty()) *static_cast<float*>(job.outputs[0][0]) += 0.01F;
    return absl::OkStatus();
  };
  const auto before_bind = [&](LaunchShape shape) { wide = shape.extent.width > 32; };
  const auto owner = MakeDecoder(Must(BuildModel(wan::SyntheticWan21(4))),
                                 CpuSetWith({.after_run = after_run, .before_bind = before_bind}));
  Decoder* decoder = owner.get();
  EXPECT_THAT(WarmUp({&decoder, 1}, {{{16, 32}}}), absl_testing::IsOk());
  EXPECT_THAT(WarmUp({&decoder, 1}, {{{16, 40}}}),
              Fails(StatusCode::kDataLoss, "failed its self-check"));
}

TEST(SessionQueueTest, ARebuildIsAFewTasksOfAStepAtMost) {
  const auto decoder = MakeDecoder(wan::SyntheticWan21(8));
  SessionQueue session(decoder->schedule(), {.first_latent = 100, .first_wanted_latent = 138});
  session.Opened();
  session.PushChunk(100, std::vector<PackedLatent>(39, "latent"), absl::Now());
  int tasks = 0;
  int latents = 0;
  // No output is taken: a rebuild does not wait for the client.
  for (; session.Next().kind == SessionQueue::Kind::kReplay; ++tasks) {
    ASSERT_TRUE(session.CanStart());
    EXPECT_LE(session.Next().steps, 1);
    EXPECT_EQ(session.Next().rebuilding, tasks > 0);
    latents += session.Start(absl::Now()).latents.size();
    session.Complete(StepResult{});
  }
  EXPECT_EQ(latents, 38);
  EXPECT_LE(tasks, 12);
  EXPECT_TRUE(session.Next().rebuilding);
}

}  // namespace
}  // namespace vaestream
