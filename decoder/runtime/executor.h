#ifndef VAESTREAM_DECODER_RUNTIME_EXECUTOR_H_
#define VAESTREAM_DECODER_RUNTIME_EXECUTOR_H_

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "decoder/graph/schedule.h"
#include "decoder/runtime/decode_state.h"
#include "decoder/runtime/plan.h"

namespace vaestream {

// Ways to watch a step.
struct Probes {
  Timeline* timeline = nullptr;
  // Called for each job once it is queued, while its pages are still its own.
  std::function<absl::Status(const Layer&, const Job&)> after_job;
};

// Holds a model's weights on the device, and runs the programs that its schedule writes.
class Executor {
 public:
  // One session's part in a step.
  struct Member {
    DecodeState* state = nullptr;
    const void* latent = nullptr;  // On the device. Null for a step of the flush.
    PixelTarget pixels;
  };

  // `weights` are by node, and are only borrowed. `schedule` must outlive the executor.
  static absl::StatusOr<std::unique_ptr<Executor>> Create(const Schedule& schedule,
                                                          std::span<Weights> weights);

  // `one_latent` is as in Plan, and must outlive it.
  absl::StatusOr<std::shared_ptr<const Plan>> MakePlan(Extent latent,
                                                       const OneLatentSchedule* one_latent,
                                                       Pause pause) const;

  // Queues the next step of sessions that share an arena, layer by layer, so that their like
  // launches go to the device together. Even after an error, each has moved on by a step.
  absl::Status Run(std::span<const Member> members, const Probes& probes) const;

 private:
  struct Lane;

  explicit Executor(const Schedule& schedule) : schedule_(schedule) {}

  absl::Status CopyLatent(const Member& member, const Launch& launch) const;
  void RunTogether(std::span<Lane* const> lanes, const Probes& probes, absl::Status& status) const;

  const Schedule& schedule_;
  std::vector<std::unique_ptr<Operator>> operators_;  // By layer.
};

}  // namespace vaestream

#endif  // VAESTREAM_DECODER_RUNTIME_EXECUTOR_H_
