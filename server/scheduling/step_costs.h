// What a step costs the device, learnt from the steps that have run. Not thread-safe.
#ifndef VAESTREAM_SERVER_SCHEDULING_STEP_COSTS_H_
#define VAESTREAM_SERVER_SCHEDULING_STEP_COSTS_H_

#include <map>

#include "absl/time/time.h"
#include "kernels/device/frames.h"

namespace vaestream {

// Sessions with equal workloads cost the same, and may share a step.
struct Workload {
  int model = 0;
  Extent latent;
  bool one_latent = false;
  auto operator<=>(const Workload&) const = default;
};

class StepCosts {
 public:
  // A GPU at its power limit is this much slower than in a burst.
  static constexpr double kSustainedSlowdown = 1.12;

  // One session's whole step took `time`, and ended at `now`.
  void Observe(Workload workload, absl::Duration time, absl::Time now);

  // Lets the cost of each size that has not run lately sink towards the least that it has been. A
  // cost that a pause inflated would otherwise refuse the very sessions that could correct it.
  void Age(absl::Time now);

  // One step on a device that is kept busy. A size that has not run is scaled by area from the
  // nearest that has; infinite if nothing of the model has.
  absl::Duration Estimate(Workload workload) const;

 private:
  struct Record {
    absl::Duration mean;
    double weight = 0;
    absl::Time seen;
    absl::Duration least;  // Of its steps. After only one, what the other sizes imply, if less.
    int64_t steps = 0;
    absl::Time aged;
  };

  // The size of the same model that is closest in area, if the model has any.
  const std::pair<const Workload, Record>* Nearest(Workload workload) const;

  std::map<Workload, Record> records_;
  double busy_ = 0;  // The share of about the last second that steps took.
  absl::Time last_ = absl::InfinitePast();
};

}  // namespace vaestream

#endif  // VAESTREAM_SERVER_SCHEDULING_STEP_COSTS_H_
