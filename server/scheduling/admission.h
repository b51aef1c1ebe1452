// Which sessions a server takes, and which give up their memory for others. Pure functions. Every
// refusal is RESOURCE_EXHAUSTED, with the numbers.
#ifndef VAESTREAM_SERVER_SCHEDULING_ADMISSION_H_
#define VAESTREAM_SERVER_SCHEDULING_ADMISSION_H_

#include <cstdint>
#include <optional>
#include <span>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "decoder/runtime/decoder.h"
#include "server/scheduling/step_costs.h"

namespace vaestream {

struct Limits {
  // Bounds a frame's area, so either way up. None but the decoder's own if unset.
  std::optional<Extent> frame;
  size_t chunk_bytes = size_t{64} << 20;
  int sessions = 512;
  int client_sessions = 0;  // For each client, if not 0.
  // Host memory for the sessions' messages, latents and frames; see host_memory.h.
  size_t host_bytes = SIZE_MAX;
  // The share of the device's time that frame rates may reserve. The rest absorbs the step of
  // another session that is running when a real-time one becomes due.
  double reservable = 0.9;
  // How long a session may be idle before it is parked, and before it is ended.
  absl::Duration park_time = absl::Seconds(30);
  absl::Duration idle_time = absl::Minutes(10);
  // How long an idle session may keep memory that another needs, where parking would not free it:
  // the device memory that goes with a frame rate, or host memory that was lent for a chunk.
  absl::Duration hold_time = absl::Seconds(30);
  // How long freed memory is kept for the next session, before it goes back to the system.
  absl::Duration release_time = absl::InfiniteDuration();
  // How long the device may make no progress, beyond what its steps might take, before it is lost.
  absl::Duration stall_time = absl::Seconds(60);
};

// `open` is the number of sessions besides the new one, and `of_client` those of its client.
absl::Status AdmitSession(const Limits& limits, Extent frame, int open, int of_client = 0);

// A session that needs a step of `cost` in every `period`, when a share of the device's time is
// `reserved` already.
absl::Status AdmitRate(const Limits& limits, double frames_per_second, absl::Duration period,
                       absl::Duration cost, double reserved);

// An open session, as far as memory goes.
struct Tenant {
  Workload workload;
  Footprint footprint;
  bool real_time = false;   // Never parked.
  bool resident = false;    // Its caches are on the device.
  bool busy = false;        // It has work on the device, or could start some.
  bool has_output = false;  // Which its client has yet to take.
  absl::Time last_active;
  int64_t steps = 0;  // Whole ones, since it became resident.
};

// What `newcomer` and the resident `tenants` would hold together.
size_t BytesWith(const Tenant& newcomer, std::span<const Tenant> tenants);

// OK if `newcomer` fits in `capacity` bytes once the idle tenants are parked, and every tenant that
// can be parked would still have room to wake.
absl::Status AdmitMemory(const Tenant& newcomer, Extent frame, std::span<const Tenant> tenants,
                         size_t capacity, absl::Time now);

// A busy session keeps its memory for this many steps, so that rebuilding stays a small part of the
// work when more sessions are busy than fit.
inline constexpr int kStepsInTurn = 32;

// The index of the tenant to evict, which parks it: the one that has been idle longest. If none is
// idle, and the memory is for a session that is `waking`, it is the busy one that has run the most
// steps, provided that those are at least kStepsInTurn.
std::optional<size_t> ChooseToPark(std::span<const Tenant> tenants, bool waking, absl::Time now);

}  // namespace vaestream

#endif  // VAESTREAM_SERVER_SCHEDULING_ADMISSION_H_
