#include "server/scheduling/step_costs.h"

#include <algorithm>
#include <cmath>

namespace vaestream {
namespace {

constexpr double kStepsRemembered = 32;
// Clients choose sizes, so the table must not grow with them.
constexpr size_t kSizesRemembered = 256;
// How many times slower than the nearest size implies a size's first step may count.
constexpr int kLargestSurprise = 4;
// A size begins to age once it has not run for this long, which is also the half-life.
constexpr absl::Duration kAgeing = absl::Seconds(30);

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

  // An outlier is clamped, so that one slow step does not cause sessions to be refused.
  const absl::Duration expected = Estimate(workload);
  const auto* nearest = Nearest(workload);
  Record& record = records_[workload];
  if (record.steps > 0) {
    time = std::min(time, 2 * record.mean + absl::Microseconds(1));
  } else if (nearest != nullptr) {
    // A smaller size may cost as much as a larger one, where launches take most of the time.
    time = std::min(time, kLargestSurprise * std::max(expected, nearest->second.mean));
  }
  // Then it was the first step that was the outlier.
  if (record.steps == 1 && 2 * time < record.mean) record.weight = 0;
  record.least = std::min(time, record.steps <= 1 ? expected : record.least);
  ++record.steps;
  record.weight = std::min(record.weight + 1, kStepsRemembered);
  record.mean += (time - record.mean) / record.weight;
  record.seen = now;
  record.aged = now + kAgeing;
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

void StepCosts::Age(absl::Time now) {
  for (auto& [workload, record] : records_) {
    if (now <= record.aged) continue;
    const double kept = std::exp2(-absl::FDivDuration(now - record.aged, kAgeing));
    record.mean = record.least + (record.mean - record.least) * kept;
    record.weight *= kept;
    record.aged = now;
  }
}

absl::Duration StepCosts::Estimate(Workload workload) const {
  const auto* nearest = Nearest(workload);
  if (nearest == nullptr) return absl::InfiniteDuration();
  return nearest->second.mean *
         (static_cast<double>(workload.latent.pixels()) / nearest->first.latent.pixels());
}

const std::pair<const Workload, StepCosts::Record>* StepCosts::Nearest(Workload workload) const {
  if (const auto found = records_.find(workload); found != records_.end()) return &*found;
  const std::pair<const Workload, Record>* nearest = nullptr;
  double least_distance = INFINITY;
  for (const auto& entry : records_) {
    const double scale =
        static_cast<double>(workload.latent.pixels()) / entry.first.latent.pixels();
    const double distance = std::max(scale, 1 / scale);
    if (entry.first.model != workload.model || distance >= least_distance) continue;
    least_distance = distance;
    nearest = &entry;
  }
  return nearest;
}

}  // namespace vaestream
