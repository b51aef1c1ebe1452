// What every operator set offers:
//
//   Graph --Match--> Fused --Make(weights)--> Operator --Bind(shape)--> BoundOperator --Run(jobs)
//
// Nothing here is thread-safe. Each object must outlive those made from it.
#ifndef VAESTREAM_KERNELS_SETS_OPERATOR_H_
#define VAESTREAM_KERNELS_SETS_OPERATOR_H_

#include <array>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "kernels/device/device.h"
#include "kernels/device/timeline.h"
#include "kernels/sets/fused.h"

namespace vaestream {

// Handles to pages that hold one frame each, and need not be adjacent.
using Pages = absl::InlinedVector<void*, kMaxFrames>;

// One session's pages for one launch. Only what Requirements allows may overlap, but an input may
// name a page more than once.
struct Job {
  // For each of Fused::inputs, its InputPages, oldest first. Only where a window has taps in time
  // may one be null, and it then reads as zeros.
  absl::InlinedVector<Pages, 2> inputs;
  // For each of Fused::outputs. Finished pixels go to `pixels`, and have no pages.
  absl::InlinedVector<Pages, 2> outputs;
  // The KeptFrames of the output that has any, which the launch replaces with its own. A clip's
  // first frame has none if it is also the last.
  Pages kept;
  Pages scratch;
  PixelTarget pixels;
  // For operators that depend on where they are: the launch's first frame, counted within the clip
  // as its outputs are, and the session's seed.
  int64_t first_frame = 0;
  uint64_t seed = 0;
};

// What a set's kernel asks of the schedule.
struct Requirements {
  int most_frames = 1;  // In one launch.
  // By the frames of the launch. Each is the size of a page of the first output in `scratch_form`.
  std::array<int, kMaxFrames + 1> scratch_pages = {};
  Form scratch_form = Form::kPlain;
  // The input, by its index in a Job, whose pages the first output may take over.
  std::optional<int> in_place_input;
};

struct RunContext {
  std::byte* workspace = nullptr;  // Its content is undefined before and after.
  Timeline* timeline = nullptr;    // If set, gets a mark after each kernel.

  absl::Status Mark(std::string_view kernel, double flops, double bytes) const {
    return timeline == nullptr ? absl::OkStatus() : timeline->Mark(kernel, flops, bytes);
  }
};

class BoundOperator {
 public:
  virtual ~BoundOperator() = default;

  virtual size_t workspace_bytes() const { return 0; }

  // Queues the work, and allocates no device memory. A job's result does not depend on the others.
  virtual absl::Status Run(std::span<const Job> jobs, const RunContext& context) = 0;
};

// Holds one layer's weights on the device.
class Operator {
 public:
  virtual ~Operator() = default;

  // Chooses a kernel by a fixed rule, never by timing, so that replicas agree bit for bit. The
  // self-check names one in place of that, by its index in OperatorSet::Kernels.
  // INVALID_ARGUMENT if `shape` is empty, or has too many frames or pixels.
  absl::StatusOr<std::unique_ptr<BoundOperator>> Bind(LaunchShape shape,
                                                      std::optional<int> kernel = std::nullopt);

 protected:
  const Fused& fused() const { return fused_; }
  virtual absl::StatusOr<std::unique_ptr<BoundOperator>> BindValid(LaunchShape shape,
                                                                   std::optional<int> kernel) = 0;

 private:
  friend class OperatorSet;

  Fused fused_;
  int most_frames_ = 0;
};

// The kernels for one kind of device, with their own fusions, forms, scratch and tuning.
class OperatorSet {
 public:
  virtual ~OperatorSet() = default;

  virtual std::string_view name() const = 0;
  // Of every frame but those of Form::kInt8. Sums and statistics are fp32 regardless.
  virtual DType dtype() const = 0;
  virtual Device& device() const = 0;

  // The nodes that it would compute together, in order, beginning with `first`; or none. Whatever
  // else they read must come before `first`.
  virtual std::vector<NodeId> Match(const Graph& graph, NodeId first) const = 0;

  // The form in which it would best read the first input of `fused`, with `frames` to a step.
  virtual Form PreferredForm(const Fused& fused, int frames) const = 0;

  // OK if Make takes `fused`; otherwise why not. The methods below take only what passes.
  absl::Status CanRun(const Fused& fused) const;

  virtual Requirements RequirementsOf(const Fused& fused) const = 0;

  // The name of each kernel that a launch of `frames` might run, at any size.
  virtual std::vector<std::string> Kernels(const Fused& fused, int frames) const = 0;

  // `weights` has an element for each part. Refuses what CanRun does, and weights of the wrong
  // size.
  absl::StatusOr<std::unique_ptr<Operator>> Make(const Fused& fused,
                                                 std::span<const Weights> weights);

 protected:
  // Why it has no kernel for `fused`, which is valid; or nothing.
  virtual std::string WhyDeclined(const Fused& fused) const = 0;
  virtual absl::StatusOr<std::unique_ptr<Operator>> MakeAccepted(
      const Fused& fused, std::span<const Weights> weights) = 0;
};

// A bias or a gamma, once it is on the device.
inline const float* AsFloats(const Buffer& buffer) {
  return reinterpret_cast<const float*>(buffer.get());
}

}  // namespace vaestream

#endif  // VAESTREAM_KERNELS_SETS_OPERATOR_H_
