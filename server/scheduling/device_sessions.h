// The sessions' memory on the device, and the scheduler's only way to run the decoders. It decides
// nothing. Only the decode thread may use it, except where a comment says otherwise.
#ifndef VAESTREAM_SERVER_SCHEDULING_DEVICE_SESSIONS_H_
#define VAESTREAM_SERVER_SCHEDULING_DEVICE_SESSIONS_H_

#include <map>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "decoder/runtime/decoder.h"
#include "server/scheduling/session_queue.h"
#include "server/scheduling/session_request.h"

namespace vaestream {

// One session's part of a batch.
struct SessionTask {
  SessionId session = 0;
  SessionQueue::Task task;
  const StepBuffers* buffers = nullptr;  // Set by Launch, unless the task gives the device no work.

  // Blocks until the launched task is done. Any thread may call it, as long as the session stays
  // resident.
  absl::StatusOr<StepResult> Wait() const;
};

class DeviceSessions {
 public:
  // The decoders share one backend and have no sessions.
  explicit DeviceSessions(std::vector<Decoder*> decoders);

  // Any thread may call these four.
  const Decoder& DecoderOf(const SessionRequest& request) const {
    return *decoders_[request.model];
  }
  Extent FrameOf(const SessionRequest& request) const;
  // How many sessions like this one may share a step.
  int MaxBatch(const SessionRequest& request) const;
  // The bytes of device memory that the weights leave for sessions.
  size_t Capacity() const;

  // The workspace reads 0 until a session of that size has been allocated.
  Footprint FootprintOf(const SessionRequest& request) const;
  // Whether the session's caches are on the device.
  bool IsResident(SessionId id) const { return resident_.contains(id); }
  // Whether Free has anything to do.
  bool HoldsMemory(SessionId id) const { return IsResident(id) || kept_frames_.contains(id); }

  // Makes the session resident, or is RESOURCE_EXHAUSTED. Restart must follow.
  absl::Status Allocate(SessionId id, const SessionRequest& request, Pause pause);
  // The same with the memory of `from`, which has the same workload and pixel format and is no
  // longer resident afterwards.
  void Transfer(SessionId from, SessionId to);
  // Empties a resident session's caches, to go on from `position`. Frees any frames kept by Evict.
  void Restart(SessionId id, const SessionRequest& request, SessionQueue::Position position);
  // Frees the session's device memory. With `keep_frames`, the host memory that its finished
  // StepResults point into stays valid until Restart or Free.
  void Evict(SessionId id, bool keep_frames);
  void Free(SessionId id);
  // Gives the memory that those two have freed back to the driver.
  void ReleaseFreed();

  // Queues one batch without waiting for it: a single reset or replay, or a step each of resident
  // sessions with one workload. After an error the device is lost.
  absl::Status Launch(int model, std::span<SessionTask> batch);

 private:
  const std::vector<Decoder*> decoders_;
  const size_t weights_bytes_;
  std::map<SessionId, std::unique_ptr<DecodeState>> resident_;
  std::map<SessionId, std::vector<Buffer>> kept_frames_;
};

}  // namespace vaestream

#endif  // VAESTREAM_SERVER_SCHEDULING_DEVICE_SESSIONS_H_
