#include "server/scheduling/host_memory.h"

#include <algorithm>
#include <vector>

#include "absl/strings/str_format.h"

namespace vaestream {
namespace {

using enum HostClaim::Loan;

// A connection's own buffers, and a call's.
constexpr size_t kConnectionBytes = size_t{256} << 10;
constexpr size_t kLargestResponse = size_t{1} << 20;
// A latent's place in the queue, and its allocator's headers.
constexpr size_t kEntryBytes = 256;
// Those that are queued when another chunk is read, and those on the device.
constexpr int kLatentsInTransit = 8;
// A chunk of so few latents, or so few bytes, is reserved and not borrowed.
constexpr int kFewLatents = 16;
constexpr size_t kFewBytes = size_t{8} << 20;

bool Borrows(const SessionRecord& session) {
  return (session.host.loan == kHeld || session.host.loan == kSpent) &&
         !session.In(SessionQueue::State::kEnded);
}

bool Waits(const SessionRecord& session) {
  return session.host.loan == kWanted && !session.queue.input_closed();
}

// The borrower that has been idle longest, if that is long enough.
SessionRecord* IdleBorrower(const Limits& limits, SchedulerState& state, absl::Time now)
    ABSL_EXCLUSIVE_LOCKS_REQUIRED(state.mutex) {
  SessionRecord* found = nullptr;
  for (auto& [id, session] : state.sessions) {
    if (!Borrows(session) || !session.Idle() || now - session.last_active < limits.hold_time) {
      continue;
    }
    if (found == nullptr || session.last_active < found->last_active) found = &session;
  }
  return found;
}

}  // namespace

size_t AffordableChunkBytes(const Limits& limits) {
  // A loan is up to three times the chunk: the message, and its 16-bit values widened to 32 bits.
  return std::min(limits.chunk_bytes, limits.host_bytes / 6);
}

HostClaim HostClaimOf(const Limits& limits, const Decoder& decoder, const SessionRequest& request) {
  const StepBuffers::Sizes sizes = decoder.BufferSizes(request.options);
  const size_t latent = sizes.latent_bytes + kEntryBytes;
  const size_t values = request.options.latent.pixels() * decoder.info().latent_channels;

  // A message is copied once as it is parsed, and that copy is then packed for the device.
  const size_t message = std::min(limits.chunk_bytes, request.chunk_latents * values * 4);
  const size_t packed = std::min<size_t>(request.chunk_latents, message / (values * 2)) * latent;
  const size_t chunk = message + std::max(message, packed);

  const int64_t depth = std::ssize(decoder.schedule().replay_work());
  // Latents that only rebuild state may queue as deep as the tail, even when that is full.
  const bool seeks_far = request.options.first_wanted_latent - request.options.first_latent > depth;
  const int64_t tail = std::min(seeks_far ? 2 * depth : depth, request.clip_latents);
  // A response is held as a message and as its bytes, and may come from a frame encoded as JPEG.
  const size_t transport = kConnectionBytes + kStreamWindowBytes + sizes.frame_bytes +
                           2 * std::min(sizes.frame_bytes, kLargestResponse);
  const size_t reserved =
      transport + (tail + kLatentsInTransit) * latent +
      DecodeState::kStepsInFlight * (sizes.input_bytes() + sizes.output_bytes());

  // A session with a frame rate must never wait for its turn.
  if (request.frames_per_second > 0 || request.chunk_latents <= kFewLatents || chunk <= kFewBytes) {
    return {.reserved = reserved + chunk};
  }
  return {.reserved = reserved, .loan_bytes = chunk, .loan = kWanted};
}

HostUse HostUseOf(const SchedulerState& state) {
  HostUse use;
  for (const auto& [id, session] : state.sessions) {
    if (session.In(SessionQueue::State::kEnded)) continue;
    use.reserved += session.host.reserved;
    use.lent += Borrows(session) ? session.host.loan_bytes : 0;
    use.largest_loan = std::max(use.largest_loan, session.host.loan_bytes);
    use.waiting += Waits(session);
  }
  return use;
}

absl::Status AdmitHostMemory(const Limits& limits, Extent frame, const HostClaim& claim,
                             const HostUse& use) {
  const size_t alone = claim.reserved + claim.loan_bytes;
  const size_t total =
      use.reserved + claim.reserved + std::max({use.lent, use.largest_loan, claim.loan_bytes});
  if (total <= limits.host_bytes) return absl::OkStatus();
  const std::string needs = absl::StrFormat("a session of %dx%d needs %.1f MiB of host memory",
                                            frame.width, frame.height, Mebibytes(alone));
  if (alone > limits.host_bytes) {
    return absl::ResourceExhaustedError(absl::StrFormat(
        "%s, and this server has %.1f MiB for all sessions, so it can never fit; send smaller "
        "latents, set Open.chunk_latents, or raise the server's --host-memory-mib",
        needs, Mebibytes(limits.host_bytes)));
  }
  return absl::ResourceExhaustedError(absl::StrFormat(
      "%s, and %.1f of the %.1f MiB for sessions are taken; try later, or use another replica",
      needs, Mebibytes(total - alone), Mebibytes(limits.host_bytes)));
}

void LendHostMemory(const Limits& limits, SchedulerState& state, absl::Time now) {
  std::vector<SessionRecord*> waiting;
  for (auto& [id, session] : state.sessions) {
    if (session.host.loan == kSpent && session.queue.WantsInput()) {
      session.host.loan = kWanted;
      session.host.wanted_since = now;
    }
    if (Waits(session)) waiting.push_back(&session);
  }
  if (waiting.empty()) return;
  std::ranges::sort(waiting, {}, [](auto* session) { return session->host.wanted_since; });
  HostUse use = HostUseOf(state);
  for (SessionRecord* session : waiting) {
    // Loans leave half of the budget to the sessions that need none.
    const size_t lent = use.lent + session->host.loan_bytes;
    if (use.lent > 0 && (lent > limits.host_bytes / 2 || use.reserved + lent > limits.host_bytes)) {
      if (SessionRecord* idle = IdleBorrower(limits, state, now)) {
        // UNAVAILABLE, since the client loses nothing if it resumes.
        idle->queue.Fail(absl::UnavailableError(absl::StrFormat(
            "the session was idle for %s with host memory for a chunk, which another needs; "
            "resume it, and set Open.chunk_latents or raise the server's --host-memory-mib",
            absl::FormatDuration(limits.hold_time))));
        idle->Notify();
      }
      return;
    }
    use.lent = lent;
    session->host.loan = kHeld;
    session->host.received = 0;
    session->last_active = now;
    session->Notify();
  }
}

}  // namespace vaestream
