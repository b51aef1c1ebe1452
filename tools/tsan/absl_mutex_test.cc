// Shows that --config=tsan tells a race from correct locking, so that its silence means something.
#include <atomic>
#include <thread>

#include "absl/synchronization/mutex.h"
#include "gtest/gtest.h"

namespace vaestream {
namespace {

// Increments a counter under `first` on one thread, and then under `second` on another.
int CountUnder(absl::Mutex& first, absl::Mutex& second) {
  // The sanitizer remembers only a few accesses to each 8 bytes, so these two must not share any.
  alignas(8) int count = 0;
  alignas(8) std::atomic<bool> counted = false;  // Relaxed, so that it orders nothing.
  std::thread other([&] {
    const absl::MutexLock lock(first);
    ++count;
    counted.store(true, std::memory_order_relaxed);
  });
  while (!counted.load(std::memory_order_relaxed)) std::this_thread::yield();
  {
    const absl::MutexLock lock(second);
    ++count;
  }
  other.join();
  return count;
}

TEST(AbslMutexDeathTest, TwoDifferentLocksAreARace) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");  // The sanitizer is silent after a bare fork.
  absl::Mutex first, second;
  const auto race = [&] {
    for (int i = 0; i < 100; ++i) CountUnder(first, second);  // It may miss any one.
  };
  EXPECT_DEATH(race(), "ThreadSanitizer: data race");
}

TEST(AbslMutexTest, OneLockIsNoRace) {
  absl::Mutex mutex;
  EXPECT_EQ(CountUnder(mutex, mutex), 2);
}

}  // namespace
}  // namespace vaestream
