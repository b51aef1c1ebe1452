#include "server/scheduling/step_costs.h"

#include <algorithm>
#include <cmath>

namespace vaestream {
namespace {

constexpr double kStepsRemembered = 32;
// Clients choose sizes, so the table must not grow with them.
constexpr size_t kSizesRemembered = 256;

}  // namespace

void StepCosts::Observe(Workload workload, absl::Duration time, absl::Time now) {
  // A GPU slows down under sustained load, when it reaches its power limit. A time that was
  // measured under light load is therefore scaled up, and one measured under heavy load is taken as
  // it is.
  const double sustained = std::clamp((busy_ - 0.5) / 0.25, 0.0, 1.0);
  const absl::Duration gap = std::max(now - last_, time);
  const bool rested = gap - time > absl::Seconds(1);
  const double kept = std::exp(-absl::ToDoubleSeconds(gap));
  if (gap > absl::ZeroDuration()) busy_ = busy_ * kept + absl::FDivDuration(time, gap) * (1 - kept);
  last_ = now;
  time *= rested ? kSustainedSlowdown : std::lerp(kSustainedSlowdown, 1.0, sustained);

  Record& record = records_[workload];
  // An outlier is clamped, so that one slow step does not cause sessions to be refused.
  if (record.weight > 0) time = std::min(time, 2 * record.mean + absl::Microseconds(1));
  record.weight = std::min(record.weight + 1, kStepsRemembered);
  record.mean += (time - record.mean) / record.weight;
  record.seen = now;
  if (records_.size() <= kSizesRemembered) return;
  // Forgets this model's least recently seen size, so that every model keeps a measurement.
  auto oldest = records_.find(workload);
  for (auto other = records_.begin(); other != records_.end(); ++other) {
    if (other->first.model == workload.model && other->second.seen < oldest->second.seen) {
      oldest = other;
    }
  }
  if (oldest->first != workload) records_.erase(oldest);
}

absl::Duration StepCosts::Estimate(Workload workload) const {
  if (const auto found = records_.find(workload); found != records_.end()) {
    return found->second.mean;
  }
  absl::Duration estimate = absl::InfiniteDuration();
  double nearest = INFINITY;
  for (const auto& [known, record] : records_) {
    const double scale = static_cast<double>(workload.latent.pixels()) / known.latent.pixels();
    const double distance = std::max(scale, 1 / scale);
    if (known.model != workload.model || distance >= nearest) continue;
    nearest = distance;
    estimate = record.mean * scale;
  }
  return estimate;
}

}  // namespace vaestream
