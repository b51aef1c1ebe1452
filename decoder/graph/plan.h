// What a model needs in order to run at one latent size. Holds no device memory.
#ifndef VAESTREAM_DECODER_GRAPH_PLAN_H_
#define VAESTREAM_DECODER_GRAPH_PLAN_H_

#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "decoder/graph/model.h"
#include "decoder/runtime/page_pool.h"
#include "kernels/sets/operator.h"

namespace vaestream {

struct PageNeeds {
  PageCounts cache;    // What a session keeps from step to step.
  PageCounts working;  // The most that one session's step holds besides.
};

PageNeeds CountPages(const Model& model, Extent latent, DType dtype);

// The device memory of one session, in bytes.
struct Footprint {
  size_t own = 0;
  size_t working = 0;  // Held by no more than `max_batch` sessions of one size.
  int max_batch = 1;
  size_t workspace = 0;  // Held once for each size.
};

// Element d is the share of a whole step's arithmetic that a latent takes if the first wanted one
// comes d after it. The last is for the model's history_latents; earlier latents take none.
std::vector<double> ReplayWork(const Model& model);

struct Plan {
  struct Kernels {
    std::unique_ptr<BoundOperator>
        first;  // For a clip's first latent, unless that skips the layer.
    std::unique_ptr<BoundOperator> steady;
  };

  Extent latent;
  std::vector<Kernels> layers;
  size_t workspace_bytes = 0;
};

// `operators` has one for each of the model's layers.
absl::StatusOr<std::shared_ptr<const Plan>> MakePlan(
    const Model& model, std::span<const std::unique_ptr<Operator>> operators, Extent latent);

}  // namespace vaestream

#endif  // VAESTREAM_DECODER_GRAPH_PLAN_H_
