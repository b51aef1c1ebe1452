// Whose work the device does next. Pure: the caller brings the time. Not thread-safe.
//
// Real-time sessions go first, by earliest deadline, as long as they keep to the rate that they
// reserved. The others, and real-time ones beyond their rate, share what is left by device time.
#ifndef VAESTREAM_SERVER_SCHEDULING_TURNS_H_
#define VAESTREAM_SERVER_SCHEDULING_TURNS_H_

#include <cstdint>
#include <optional>
#include <span>

#include "absl/time/time.h"

namespace vaestream {

class Turns {
 public:
  // What a session has had so far.
  struct Account {
    std::optional<absl::Duration> period;  // A latent's playing time, if the session reserved it.
    absl::Time paid_until = absl::InfinitePast();  // The end of the reserved time that it has used.
    absl::Duration used;                           // Spare time.
    bool served = false;
  };

  enum class Lane : uint8_t {
    kDue,    // Reserved, and its period has begun.
    kEarly,  // Reserved, in a period soon to come.
    kSpare,
  };

  // The work that a session could start.
  struct Bid {
    Account* account = nullptr;
    size_t id = 0;       // The caller's.
    absl::Time arrived;  // When its chunk came,
    int position = 0;    // and how many of the chunk's latents play before it.
    double steps = 1;
    absl::Duration step_cost;
    bool rebuilding = false;  // It continues a rebuild, which other spare work does not interrupt.

    // Set by Rank.
    Lane lane = Lane::kSpare;
    absl::Time deadline;
  };

  Account Join(std::optional<absl::Duration> period) const {
    return {.period = period, .used = floor_};
  }

  // Puts the best first. Ties go to the lower id.
  static void Rank(std::span<Bid> bids, absl::Time now);

  // Records that `winner`, one of the ranked `bids`, has started.
  void Charge(const Bid& winner, std::span<const Bid> bids, absl::Time now);

 private:
  // The least spare time that a competing session has used. A new or rested session starts from
  // here, so that waiting earns it no credit.
  absl::Duration floor_;
};

}  // namespace vaestream

#endif  // VAESTREAM_SERVER_SCHEDULING_TURNS_H_
