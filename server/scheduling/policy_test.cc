// The scheduler's decisions, with made-up costs and a made-up clock.
#include <deque>
#include <random>

#include "kernels/device/host.h"
#include "kernels/test_util/targets.h"
#include "server/scheduling/admission.h"
#include "server/scheduling/step_costs.h"
#include "server/scheduling/turns.h"
#include "server/scheduling/watchdog.h"

namespace vaestream {
namespace {

using absl::Milliseconds;
using absl::Seconds;

constexpr auto kExhausted = absl::StatusCode::kResourceExhausted;
constexpr absl::Time kStart = absl::UnixEpoch();
constexpr absl::Duration kPeriod = Milliseconds(250);  // 16 frames a second.
constexpr absl::Duration kStep = Milliseconds(21);
constexpr Workload k480p = {0, {60, 104}};

// Steps of `time`, one in every `interval`, for ten seconds. Returns the estimate in ms.
double ObserveFor(StepCosts& costs, absl::Time& now, absl::Duration time, absl::Duration interval) {
  for (const absl::Time end = now + Seconds(10); now < end;) {
    costs.Observe(k480p, time, now += interval);
  }
  return absl::ToDoubleMilliseconds(costs.Estimate(k480p));
}

TEST(StepCostsTest, AllowsForThePowerLimitUntilItHasBeenSeen) {
  StepCosts costs;
  absl::Time now = kStart;
  EXPECT_NEAR(ObserveFor(costs, now, Milliseconds(20), kPeriod), 22.4, 0.01);
  EXPECT_NEAR(ObserveFor(costs, now, Milliseconds(21), Milliseconds(22)), 21, 0.01);
  EXPECT_NEAR(ObserveFor(costs, now, Milliseconds(50), Milliseconds(50)), 50, 0.5);
  costs.Observe(k480p, Seconds(5), now + Seconds(5));
  EXPECT_LT(costs.Estimate(k480p), Milliseconds(52));
}

TEST(StepCostsTest, ScalesFromTheNearestSizeOfTheSameModel) {
  StepCosts costs;
  costs.Observe({0, {1, 1}}, Milliseconds(1), kStart);
  costs.Observe(k480p, kStep, kStart);
  EXPECT_EQ(costs.Estimate({0, {120, 104}}), 2 * costs.Estimate(k480p));
  EXPECT_EQ(costs.Estimate({1, {60, 104}}), absl::InfiniteDuration());
}

TEST(StepCostsTest, APauseInASizesFirstStepIsClampedAndThenForgotten) {
  constexpr Workload kTwiceAsLarge = {0, {120, 104}};
  StepCosts costs;
  costs.Observe(k480p, kStep, kStart);
  const absl::Duration expected = 2 * costs.Estimate(k480p);
  costs.Observe(kTwiceAsLarge, Seconds(6), kStart + Seconds(6));
  EXPECT_EQ(costs.Estimate(kTwiceAsLarge), 4 * expected);

  StepCosts corrected = costs;
  corrected.Observe(kTwiceAsLarge, 2 * kStep, kStart + Seconds(10));
  EXPECT_LE(corrected.Estimate(kTwiceAsLarge), 1.01 * expected);
  // After 30 s without a step, and then one half-life.
  costs.Age(kStart + Seconds(66));
  EXPECT_NEAR(absl::FDivDuration(costs.Estimate(kTwiceAsLarge), expected), 2.5, 1e-6);
  costs.Age(kStart + Seconds(600));
  EXPECT_NEAR(absl::FDivDuration(costs.Estimate(kTwiceAsLarge), expected), 1, 1e-3);
  EXPECT_EQ(2 * costs.Estimate(k480p), expected);
}

TEST(WatchdogTest, EitherThreadMayStallButALongStepIsNoStall) {
  const auto ticks_until_stalled = [](DeviceProgress progress, int rounds_in_tick) {
    Watchdog watchdog(Seconds(5));
    int ticks = 1;
    for (; ticks < 100 && !watchdog.HasStalled(progress, Seconds(1)); ++ticks) {
      progress.decode_rounds += rounds_in_tick;
    }
    return ticks;
  };
  EXPECT_EQ(ticks_until_stalled({.decode_thread_waits = true}, 0), 100);
  EXPECT_EQ(ticks_until_stalled({}, 1), 100);
  EXPECT_EQ(ticks_until_stalled({}, 0), 6);
  EXPECT_EQ(ticks_until_stalled({.batches_taken = 1}, 1), 6);
  EXPECT_EQ(ticks_until_stalled({.batches_taken = 1, .work_in_flight = Seconds(2)}, 0), 26);
}

TEST(CgroupTest, TheTightestLimitOfAnyAncestorCountsInEitherVersion) {
  using Files = std::vector<std::pair<std::string, std::string>>;
  const auto read = [](const std::string& groups, Files files) {
    const std::filesystem::path root = test_util::NewFolder();
    files.emplace_back("../../../proc/self/cgroup", groups);
    for (const auto& [name, text] : files) {
      const std::filesystem::path path = (root / "sys/fs/cgroup" / name).lexically_normal();
      std::filesystem::create_directories(path.parent_path());
      test_util::WriteFile(path, text);
    }
    const CgroupLimits limits = ReadCgroupLimits(root);
    return absl::StrCat(limits.memory_bytes.value_or(0), " ", limits.cpus.value_or(0));
  };
  EXPECT_EQ(read("0::/a/b\n", {{"a/memory.max", "500\n"},
                               {"a/b/memory.max", "max\n"},
                               {"a/cpu.max", "max 100000\n"},
                               {"a/b/cpu.max", "250000 100000\n"},
                               {"c/memory.max", "1\n"}}),
            "500 3");
  EXPECT_EQ(read("4:memory:/docker/x\n2:cpu,cpuacct:/y\n",
                 {{"memory/memory.limit_in_bytes", "700\n"},
                  {"cpu,cpuacct/cpu.cfs_quota_us", "-1\n"},
                  {"cpu,cpuacct/y/cpu.cfs_quota_us", "50000\n"},
                  {"cpu,cpuacct/y/cpu.cfs_period_us", "100000\n"}}),
            "700 1");
  EXPECT_EQ(read("0::/\n", {}), "0 0");
}

TEST(AdmissionTest, TenSessionsOf21MsFitAndAnEleventhDoesNot) {
  const double each = absl::FDivDuration(kStep, kPeriod);
  EXPECT_THAT(AdmitRate({}, 16, kPeriod, kStep, 9 * each), IsOk());
  EXPECT_THAT(AdmitRate({}, 16, kPeriod, kStep, 10 * each),
              Fails(kExhausted, "8.4% of the device at 21.0 ms a latent, and 84.0% of the 90.0%"));
}

TEST(AdmissionTest, FramesAreLimitedByArea) {
  const Limits limits = {.frame = Extent{1440, 2560}, .sessions = 2};
  EXPECT_THAT(AdmitSession(limits, {2560, 1440}, 1), IsOk());
  EXPECT_THAT(AdmitSession(limits, {1448, 2560}, 1), Fails(kExhausted, "2560x1448"));
  EXPECT_THAT(AdmitSession(limits, {8, 8}, 2), Fails(kExhausted, "--max-sessions"));
}

Tenant Sized(size_t mebibytes, Tenant tenant = {}) {
  tenant.footprint = {.own = mebibytes << 20, .working = 1 << 20, .workspace = 1 << 20};
  return tenant;
}

TEST(AdmissionTest, IdleMemoryCountsAsFreeButRoomToWakeIsKept) {
  const auto admit = [](const Tenant& newcomer, const std::vector<Tenant>& tenants) {
    return AdmitMemory(newcomer, {8, 8}, tenants, 22 << 20, kStart);
  };
  const Tenant idle = Sized(10, {.resident = true});
  const Tenant busy = Sized(10, {.resident = true, .busy = true});
  const Tenant real_time = Sized(10, {.real_time = true, .resident = true});
  EXPECT_THAT(admit(Sized(10), {idle, busy}), IsOk());
  EXPECT_THAT(admit(Sized(10), {real_time, busy}),
              Fails(kExhausted, "needs 10.0 MiB, and 22.0 of the 22.0 MiB"));
  EXPECT_THAT(admit(real_time, {real_time}), IsOk());
  EXPECT_THAT(admit(real_time, {real_time, Sized(1)}), Fails(kExhausted, "to wake in"));
}

TEST(AdmissionTest, TheLongestIdleIsParkedAndABusyOneOnlyAfterItsTurn) {
  const absl::Time now = kStart + Seconds(10);
  std::vector<Tenant> tenants = {
      {.real_time = true, .resident = true, .last_active = kStart, .steps = 999},
      {.resident = true, .has_output = true, .last_active = now},
      {.resident = true, .busy = true, .steps = kStepsInTurn - 1},
      {.resident = true, .last_active = now},
      {.resident = true, .has_output = true, .last_active = now - Seconds(2)}};
  for (const size_t expected : {4, 3}) {
    EXPECT_EQ(ChooseToPark(tenants, /*waking=*/false, now), expected);
    tenants[expected].resident = false;
  }
  EXPECT_EQ(ChooseToPark(tenants, /*waking=*/true, now), std::nullopt);
  ++tenants[2].steps;
  EXPECT_EQ(ChooseToPark(tenants, /*waking=*/false, now), std::nullopt);
  EXPECT_EQ(ChooseToPark(tenants, /*waking=*/true, now), 2);
}

// A device that runs one step at a time, for clients whose chunks arrive at set times.
class TurnsTest : public testing::Test {
 protected:
  struct Latent {
    absl::Time arrived;
    int position = 0;
    bool ends_chunk = false;
  };
  struct Client {
    Turns::Account account;
    absl::Duration cost;
    std::deque<Latent> latents;
    bool rebuilding = false;
    absl::Duration had;
    int late = 0;
  };

  // With `chunks` of one latent, all there from now.
  Client& Join(std::optional<absl::Duration> period, int chunks, absl::Duration cost = kStep) {
    return clients_.emplace_back(turns_.Join(period), cost,
                                 std::deque(chunks, Latent{now_, 0, true}));
  }

  void JoinLive(int seed, int longest_chunk) {
    std::mt19937 random(seed);
    Client& client = Join(kPeriod, 0);
    for (absl::Time time = now_; time < now_ + Seconds(20);) {
      const int count = 1 + random() % longest_chunk;
      for (int i = 0; i < count; ++i) client.latents.push_back({time, i, i + 1 == count});
      time += count * kPeriod;
    }
  }

  void RunFor(absl::Duration duration) {
    for (const absl::Time end = now_ + duration; now_ < end;) {
      std::vector<Turns::Bid> bids;
      for (size_t id = 0; id < clients_.size(); ++id) {
        Client& client = clients_[id];
        if (client.latents.empty() || client.latents[0].arrived > now_) continue;
        bids.push_back({&client.account, id, client.latents[0].arrived, client.latents[0].position,
                        1, client.cost, client.rebuilding});
      }
      ASSERT_FALSE(bids.empty());
      Turns::Rank(bids, now_);
      turns_.Charge(bids[0], bids, now_);
      Client& winner = clients_[bids[0].id];
      now_ += winner.cost;
      winner.had += winner.cost;
      const auto [arrived, position, ends_chunk] = winner.latents[0];
      winner.late += ends_chunk && now_ > arrived + (position + 1) * kPeriod;
      winner.latents.pop_front();
    }
  }

  Turns turns_;
  absl::Time now_ = kStart;
  std::deque<Client> clients_;
};

TEST_F(TurnsTest, TenLiveSessionsAreOnTimeBesideAnOfflineJob) {
  for (const int longest_chunk : {1, 3}) {
    clients_.clear();
    for (int seed = 0; seed < 10; ++seed) JoinLive(seed, longest_chunk);
    const Client& offline = Join(std::nullopt, 999);
    RunFor(Seconds(20));
    for (int i = 0; i < 10; ++i) EXPECT_EQ(clients_[i].late, 0) << i << " " << longest_chunk;
    EXPECT_GT(offline.had, Seconds(2.5));
  }
}

TEST_F(TurnsTest, OneThatOutrunsItsReservationTakesOnlySpareTime) {
  const Client& greedy = Join(kPeriod, 999);
  const Client& offline = Join(std::nullopt, 999);
  RunFor(Seconds(1));
  for (int seed = 0; seed < 9; ++seed) JoinLive(seed, 3);
  RunFor(Seconds(19));
  for (int i = 2; i < 11; ++i) EXPECT_EQ(clients_[i].late, 0) << i;
  // Its 80 reserved steps, and half of the rest.
  EXPECT_NEAR(absl::FDivDuration(greedy.had - offline.had, kStep), 80, 6);
}

TEST_F(TurnsTest, SpareTimeIsSharedByDeviceTimeWithNoCreditForThePast) {
  const Client& large = Join(std::nullopt, 999, 10 * kStep);
  RunFor(Seconds(10));
  const absl::Duration before = large.had;
  const Client& small = Join(std::nullopt, 999);
  RunFor(Seconds(10));
  EXPECT_LE(absl::AbsDuration(large.had - before - small.had), 2 * large.cost);
}

TEST_F(TurnsTest, AStreamOfNewcomersStarvesNobody) {
  const Client& offline = Join(std::nullopt, 999);
  Join(std::nullopt, 1);
  for (int i = 0; i < 100; ++i) {
    Join(std::nullopt, 1);
    RunFor(kStep);
  }
  EXPECT_GE(offline.had, 5 * kStep);
}

TEST_F(TurnsTest, ARebuildYieldsToRealTimeAlone) {
  const Client& offline = Join(std::nullopt, 99);
  Client& waking = Join(std::nullopt, 7);
  waking.rebuilding = true;
  const Client& live = Join(kPeriod, 1);
  RunFor(kStep);
  EXPECT_EQ(live.had, kStep);
  RunFor(7 * kStep);
  EXPECT_EQ(waking.had, 7 * kStep);
  EXPECT_EQ(offline.had, absl::ZeroDuration());
}

}  // namespace
}  // namespace vaestream
