// Tells ThreadSanitizer the order that an absl::Mutex imposes, which it cannot see in the prebuilt
// library. Without this, every access under such a lock would be reported as a race.
//
// The linker's --wrap sends our calls of each function to __wrap_NAME, and __real_NAME to Abseil.
// Only the ordering that the mutex really gives is declared, and no report is suppressed. Reader
// locks, try_lock and CondVar are not wrapped, so code that relies on them gets false reports.
#include <sanitizer/tsan_interface.h>

#include "absl/synchronization/mutex.h"

namespace vaestream::tsan {

using absl::Condition;
using absl::Mutex;
using absl::synchronization_internal::KernelTimeout;

#define MUTEX "_ZN4absl12lts_202605265Mutex"
#define CONDITION_AND_TIMEOUT "ERKNS0_9ConditionENS0_24synchronization_internal13KernelTimeoutE"
#define WRAP(name, result, parameters, symbol)        \
  result Real##name parameters asm("__real_" symbol); \
  result name parameters asm("__wrap_" symbol)

WRAP(Lock, void, (Mutex*), MUTEX "4lockEv");
WRAP(Unlock, void, (Mutex*), MUTEX "6unlockEv");
WRAP(Await, bool, (Mutex*, const Condition&, KernelTimeout),
     MUTEX "11AwaitCommon" CONDITION_AND_TIMEOUT);
WRAP(LockWhen, bool, (Mutex*, const Condition&, KernelTimeout, bool),
     MUTEX "14LockWhenCommon" CONDITION_AND_TIMEOUT "b");

namespace {

// Abseil evaluates a waiter's condition under the lock, but on whichever thread is releasing it,
// after Unlock below has already declared the release.
struct LockedCondition {
  bool operator()() const {
    __tsan_acquire(mutex);
    const bool holds = condition.Eval();
    __tsan_release(mutex);
    return holds;
  }

  Mutex* mutex;
  const Condition& condition;
};

}  // namespace

void Lock(Mutex* mutex) {
  RealLock(mutex);
  __tsan_acquire(mutex);
}

void Unlock(Mutex* mutex) {
  __tsan_release(mutex);
  RealUnlock(mutex);
}

bool Await(Mutex* mutex, const Condition& condition, KernelTimeout timeout) {
  const LockedCondition locked = {mutex, condition};
  __tsan_release(mutex);
  const bool holds = RealAwait(mutex, Condition(&locked), timeout);
  __tsan_acquire(mutex);
  return holds;
}

bool LockWhen(Mutex* mutex, const Condition& condition, KernelTimeout timeout, bool write) {
  const LockedCondition locked = {mutex, condition};
  __tsan_release(mutex);  // Queueing for the lock hands the condition to whoever holds it.
  const bool holds = RealLockWhen(mutex, Condition(&locked), timeout, write);
  __tsan_acquire(mutex);
  return holds;
}

}  // namespace vaestream::tsan
