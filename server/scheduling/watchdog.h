// Tells a device, or a decode thread, that has stopped from one that is slow. Pure: the caller
// brings the time.
#ifndef VAESTREAM_SERVER_SCHEDULING_WATCHDOG_H_
#define VAESTREAM_SERVER_SCHEDULING_WATCHDOG_H_

#include <algorithm>

#include "absl/time/time.h"
#include "server/scheduling/scheduler_state.h"

namespace vaestream {

class Watchdog {
 public:
  explicit Watchdog(absl::Duration stall_time) : stall_time_(stall_time) {}

  // Call it once in every `tick`. It counts ticks and reads no clock, so a process that was paused
  // as a whole does not take itself for stalled.
  bool HasStalled(const DeviceProgress& now, absl::Duration tick) {
    const bool decodes = now.decode_thread_waits || now.decode_rounds != last_.decode_rounds;
    const bool completes = now.batches_completed == now.batches_taken ||
                           now.batches_completed != last_.batches_completed;
    decode_silence_ = decodes ? absl::ZeroDuration() : decode_silence_ + tick;
    completion_silence_ = completes ? absl::ZeroDuration() : completion_silence_ + tick;
    last_ = now;
    return silence() > stall_time_ + kSlowest * now.work_in_flight;
  }

  absl::Duration silence() const { return std::max(decode_silence_, completion_silence_); }

 private:
  // How many times its estimate a step may take. A large one takes minutes on a CPU.
  static constexpr int kSlowest = 10;

  const absl::Duration stall_time_;
  DeviceProgress last_;
  absl::Duration decode_silence_;
  absl::Duration completion_silence_;
};

}  // namespace vaestream

#endif  // VAESTREAM_SERVER_SCHEDULING_WATCHDOG_H_
