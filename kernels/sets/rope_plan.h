// Works out the angles that a kernel for QkNormRope is given.
#ifndef VAESTREAM_KERNELS_SETS_ROPE_PLAN_H_
#define VAESTREAM_KERNELS_SETS_ROPE_PLAN_H_

#include "kernels/sets/operator.h"
#include "kernels/sets/transformer_args.h"

namespace vaestream {

class RopePlan {
 public:
  // `channels` are those of the result.
  RopePlan(const QkNormRope& rope, int channels, const float* gamma, LaunchShape shape);

  // From the job's first input to its first output.
  RopeArgs For(const Job& job) const;

 private:
  int time_pairs_;
  RopeArgs args_;  // All that is the same for every job.
};

}  // namespace vaestream

#endif  // VAESTREAM_KERNELS_SETS_ROPE_PLAN_H_
