#include "server/scheduling/admission.h"

#include <algorithm>
#include <map>

#include "absl/strings/str_format.h"

namespace vaestream {
namespace {

// Output that has waited this long marks a stalled reader, not a session between two steps.
constexpr absl::Duration kStall = absl::Seconds(1);

bool CanParkAsIdle(const Tenant& tenant, absl::Time now) {
  return tenant.resident && !tenant.real_time && !tenant.busy &&
         (!tenant.has_output || now - tenant.last_active >= kStall);
}

// Adds up sessions, counting what those of one size share only once.
class Tally {
 public:
  size_t bytes() const { return bytes_; }

  size_t Extra(const Tenant& tenant) const {
    const auto found = sizes_.find(tenant.workload);
    const Size size = found == sizes_.end() ? Size{} : found->second;
    const Footprint& footprint = tenant.footprint;
    return footprint.own + (size.sessions < footprint.max_batch ? footprint.working : 0) +
           (std::max(footprint.workspace, size.workspace) - size.workspace);
  }

  void Add(const Tenant& tenant) {
    bytes_ += Extra(tenant);
    Size& size = sizes_[tenant.workload];
    ++size.sessions;
    size.workspace = std::max(size.workspace, tenant.footprint.workspace);
  }

 private:
  struct Size {
    int sessions = 0;
    size_t workspace = 0;
  };

  std::map<Workload, Size> sizes_;
  size_t bytes_ = 0;
};

}  // namespace

absl::Status AdmitSession(const Limits& limits, Extent frame, int open, int of_client) {
  if (limits.frame && frame.pixels() > limits.frame->pixels()) {
    return absl::ResourceExhaustedError(absl::StrFormat(
        "frames of %dx%d have more pixels than the limit of %dx%d; send smaller latents, or raise "
        "the server's --max-frame",
        frame.width, frame.height, limits.frame->width, limits.frame->height));
  }
  if (open >= limits.sessions) {
    return absl::ResourceExhaustedError(absl::StrFormat(
        "%d sessions are open, and the limit is %d; use another replica, or raise the server's "
        "--max-sessions",
        open, limits.sessions));
  }
  if (limits.client_sessions > 0 && of_client >= limits.client_sessions) {
    return absl::ResourceExhaustedError(absl::StrFormat(
        "this client has %d sessions open, and the limit for each is %d; close one, or raise the "
        "server's --max-client-sessions",
        of_client, limits.client_sessions));
  }
  return absl::OkStatus();
}

absl::Status AdmitRate(const Limits& limits, double frames_per_second, absl::Duration period,
                       absl::Duration cost, double reserved) {
  const double share = absl::FDivDuration(cost, period);
  if (reserved + share <= limits.reservable) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrFormat(
      "%g frames a second need %.1f%% of the device at %.1f ms a latent, and %.1f%% of the %.1f%% "
      "that may be reserved is taken; ask for a lower rate or none, or use another replica",
      frames_per_second, 100 * share, absl::ToDoubleMilliseconds(cost), 100 * reserved,
      100 * limits.reservable));
}

size_t BytesWith(const Tenant& newcomer, std::span<const Tenant> tenants) {
  Tally tally;
  for (const Tenant& tenant : tenants) {
    if (tenant.resident) tally.Add(tenant);
  }
  return tally.bytes() + tally.Extra(newcomer);
}

absl::Status AdmitMemory(const Tenant& newcomer, Extent frame, std::span<const Tenant> tenants,
                         size_t capacity, absl::Time now) {
  if (const size_t alone = BytesWith(newcomer, {}); alone > capacity) {
    return absl::ResourceExhaustedError(absl::StrFormat(
        "a session of %dx%d needs %.1f MiB, and this server has %.1f MiB for all sessions, so it "
        "can never fit; send smaller latents, or serve with more memory (--memory-mib)",
        frame.width, frame.height, Mebibytes(alone), Mebibytes(capacity)));
  }
  Tally held;
  Tally pinned;
  for (const Tenant& tenant : tenants) {
    if (tenant.resident && !CanParkAsIdle(tenant, now)) held.Add(tenant);
    if (tenant.real_time) pinned.Add(tenant);
  }
  const auto refusal = [&](size_t needed, size_t taken, std::string_view why) {
    return absl::ResourceExhaustedError(absl::StrFormat(
        "a session of %dx%d needs %.1f MiB, and %.1f of the %.1f MiB for sessions are %s; try "
        "later, or use another replica",
        frame.width, frame.height, Mebibytes(needed), Mebibytes(taken), Mebibytes(capacity), why));
  };
  if (held.bytes() + held.Extra(newcomer) > capacity) {
    return refusal(held.Extra(newcomer), held.bytes(), "held by busy or real-time ones");
  }
  if (!newcomer.real_time) return absl::OkStatus();
  const size_t needed = pinned.Extra(newcomer);
  pinned.Add(newcomer);
  for (const Tenant& tenant : tenants) {
    const size_t total = pinned.bytes() + pinned.Extra(tenant);
    if (!tenant.real_time && total > capacity) {
      return refusal(needed, total - needed, "reserved, or kept for parked ones to wake in");
    }
  }
  return absl::OkStatus();
}

std::optional<size_t> ChooseToPark(std::span<const Tenant> tenants, bool waking, absl::Time now) {
  std::optional<size_t> idle;
  std::optional<size_t> served;
  for (size_t i = 0; i < tenants.size(); ++i) {
    const Tenant& tenant = tenants[i];
    if (CanParkAsIdle(tenant, now)) {
      if (!idle || tenant.last_active < tenants[*idle].last_active) idle = i;
    } else if (waking && tenant.resident && !tenant.real_time && tenant.steps >= kStepsInTurn) {
      if (!served || tenant.steps > tenants[*served].steps) served = i;
    }
  }
  return idle ? idle : served;
}

}  // namespace vaestream
