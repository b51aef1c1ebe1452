#ifndef VAESTREAM_DECODER_RUNTIME_PLAN_H_
#define VAESTREAM_DECODER_RUNTIME_PLAN_H_

#include <array>
#include <cstddef>
#include <memory>
#include <vector>

#include "decoder/graph/one_latent_schedule.h"
#include "decoder/runtime/page_pool.h"
#include "kernels/sets/operator.h"

namespace vaestream {

// A model's kernels for one latent size. Holds no device memory.
struct Plan {
  Extent latent;
  const OneLatentSchedule* one_latent = nullptr;  // Set if it is only for clips of one latent.
  // By layer, and by the frames of a launch. Null where the schedule has no such launch.
  std::vector<std::array<std::unique_ptr<BoundOperator>, kMaxFrames + 1>> kernels;
  size_t workspace_bytes = 0;
};

// The memory that all sessions of one plan share.
struct Arena {
  std::shared_ptr<const Plan> plan;
  Buffer workspace;
  PagePool pool;
  // One for each session that can be in a step at once.
  std::vector<std::unique_ptr<PagePool::Reservation>> working_sets;
  size_t sessions = 0;
};

}  // namespace vaestream

#endif  // VAESTREAM_DECODER_RUNTIME_PLAN_H_
