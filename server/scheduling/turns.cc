#include "server/scheduling/turns.h"

#include <algorithm>
#include <tuple>

namespace vaestream {
namespace {

// How far a session may run ahead of its rate: enough to take a chunk of a few latents at once.
constexpr int kPeriodsAhead = 2;

}  // namespace

void Turns::Rank(std::span<Bid> bids, absl::Time now) {
  for (Bid& bid : bids) {
    const auto& [period, paid_until, used, served] = *bid.account;
    bid.lane = Lane::kSpare;
    if (!period || paid_until > now + kPeriodsAhead * *period) continue;
    const absl::Time begins = std::max(paid_until, bid.arrived + bid.position * *period);
    bid.lane = begins <= now ? Lane::kDue : Lane::kEarly;
    bid.deadline = begins + *period;
  }
  std::ranges::sort(bids, [](const Bid& a, const Bid& b) {
    if (a.lane != b.lane) return a.lane < b.lane;
    if (a.lane != Lane::kSpare) return std::tie(a.deadline, a.id) < std::tie(b.deadline, b.id);
    if (a.rebuilding != b.rebuilding) return a.rebuilding;
    return std::tie(a.account->used, a.id) < std::tie(b.account->used, b.id);
  });
}

void Turns::Charge(const Bid& winner, std::span<const Bid> bids, absl::Time now) {
  Account& account = *winner.account;
  if (winner.lane != Lane::kSpare) {
    // A session that is late may catch up by one period, which absorbs jitter in its arrivals. If
    // it could catch up by more, its backlog would push other sessions past their deadlines.
    const absl::Duration period = *account.period;
    account.paid_until = std::max(account.paid_until, now - period) + winner.steps * period;
    return;
  }
  account.used = std::max(account.used, floor_) + winner.steps * winner.step_cost;
  account.served = true;
  // Sessions that have not run yet are left out of the minimum. Otherwise a steady arrival of new
  // ones would keep `floor_` from rising, and each would go ahead of the older sessions for ever.
  absl::Duration least = account.used;
  for (const Bid& bid : bids) {
    if (bid.lane == Lane::kSpare && bid.account->served) least = std::min(least, bid.account->used);
  }
  floor_ = std::max(floor_, least);
}

}  // namespace vaestream
