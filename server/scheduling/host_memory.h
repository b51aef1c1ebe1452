// Shares out the host's memory, of which sessions may hold Limits::host_bytes between them.
//
// A session reserves at admission all that it may hold until it ends: its transport's buffers, its
// tail, its unread frames, and the latents that wait for the device.
//
// A transport learns the size of a message only once it has buffered it, so a session must also
// have room for the largest chunk that it may send before a read begins. If that is small, it is
// part of the reservation. Otherwise the session borrows it, and sessions take turns: one that has
// no loan is not read from, and HTTP/2's flow control holds its client back.
#ifndef VAESTREAM_SERVER_SCHEDULING_HOST_MEMORY_H_
#define VAESTREAM_SERVER_SCHEDULING_HOST_MEMORY_H_

#include <cstddef>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/time/time.h"
#include "decoder/runtime/decoder.h"
#include "server/scheduling/admission.h"
#include "server/scheduling/scheduler_state.h"
#include "server/scheduling/session_request.h"

namespace vaestream {

// What a client may send on a stream that the server is not reading.
inline constexpr size_t kStreamWindowBytes = size_t{512} << 10;

// Limits::chunk_bytes, lowered if need be so that one loan takes at most half of the budget.
size_t AffordableChunkBytes(const Limits& limits);

HostClaim HostClaimOf(const Limits& limits, const Decoder& decoder, const SessionRequest& request);

struct HostUse {
  size_t reserved = 0;
  size_t lent = 0;
  size_t largest_loan = 0;  // That any session has, or may ask for.
  int waiting = 0;          // Sessions, for a loan.
};

HostUse HostUseOf(const SchedulerState& state) ABSL_SHARED_LOCKS_REQUIRED(state.mutex);

// OK if `claim` fits beside `use`, and still leaves room for any one loan.
absl::Status AdmitHostMemory(const Limits& limits, Extent frame, const HostClaim& claim,
                             const HostUse& use);

// Takes back the loans that are spent, and lends to the sessions that have waited longest. If one
// is left waiting, it ends a borrower that has been idle for Limits::hold_time.
void LendHostMemory(const Limits& limits, SchedulerState& state, absl::Time now)
    ABSL_EXCLUSIVE_LOCKS_REQUIRED(state.mutex);

}  // namespace vaestream

#endif  // VAESTREAM_SERVER_SCHEDULING_HOST_MEMORY_H_
