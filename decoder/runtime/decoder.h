// A model on a device, and the memory of the sessions that decode with it, one step at a time.
#ifndef VAESTREAM_DECODER_RUNTIME_DECODER_H_
#define VAESTREAM_DECODER_RUNTIME_DECODER_H_

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "decoder/graph/model.h"
#include "decoder/graph/schedule.h"
#include "decoder/runtime/decode_state.h"
#include "decoder/runtime/executor.h"
#include "kernels/sets/backend.h"

namespace vaestream {

struct SessionOptions {
  Extent latent;
  PixelFormat format = PixelFormat::kRgb8;
  // The indices within the clip of the first latent given, and of the first whose frames are
  // wanted. Latents between them run only the layers that reach a wanted frame.
  int64_t first_latent = 0;
  int64_t first_wanted_latent = 0;
  uint64_t seed = 0;
  // No clip has a second latent, so there are no caches. Such sessions share memory and steps only
  // with one another.
  bool one_latent = false;
};

// The device memory of one session, in bytes.
struct Footprint {
  size_t own = 0;
  size_t working = 0;  // Held by no more than `max_batch` sessions of one size.
  int max_batch = 1;
  size_t workspace = 0;  // Held once for each size.
};

// One thread at a time may use the decoders of one backend and their sessions. load_decoder.h makes
// them.
class Decoder {
 public:
  struct Step {
    DecodeState* state = nullptr;
    // From PackLatents. An empty one ends the clip, which takes Clock::FlushSteps such steps.
    std::string_view latent;
    int buffers = 0;  // Which of the session's StepBuffers; no earlier step may be using it.
  };

  // `layers` are the model's lowering onto the sets of `backend`. The model is left as it was.
  static absl::StatusOr<std::unique_ptr<Decoder>> Create(Model& model, std::vector<Layer> layers,
                                                         std::shared_ptr<Backend> backend);

  // These are thread-safe.
  const ModelInfo& info() const { return info_; }
  const Backend& backend() const { return *backend_; }
  const Schedule& schedule() const { return schedule_; }
  const Clock& clock() const { return schedule_.clock(); }
  // "int8" if any layer takes 8 bits, and otherwise the name of the backend's type.
  std::string_view precision() const;
  // INVALID_ARGUMENT if no session could have these options.
  absl::Status Check(const SessionOptions& options) const;
  // Whether the session begins early enough for its frames to have the bytes of an unbroken clip.
  bool RebuildsExactly(const SessionOptions& options) const;
  StepBuffers::Sizes BufferSizes(const SessionOptions& options) const;
  // How many sessions of one size a step may take.
  int MaxBatch(Extent latent) const;

  // What Open reserves. The workspace reads 0 until a session of that size has been opened.
  Footprint FootprintOf(const SessionOptions& options) const;

  // Reserves all the memory that the session will use, or is RESOURCE_EXHAUSTED with the numbers.
  absl::StatusOr<std::unique_ptr<DecodeState>> Open(
      const SessionOptions& options, Pause pause = [] {});

  // Queues the next step of each session, without waiting or allocating device memory. The sessions
  // must be distinct, of one size, and at most MaxBatch; each gets the bytes that it would get
  // alone. After an error the device is lost.
  absl::Status Run(std::span<const Step> steps, const Probes& probes = {});

  // Queues a session's next steps in one go, on one of its StepBuffers. None of their frames may be
  // wanted, and there may be at most StepBuffers::kMostLatents. Otherwise as Run.
  absl::Status Replay(DecodeState& state, std::span<const std::string_view> latents, int buffers);

 private:
  Decoder(ModelInfo info, Schedule schedule, std::shared_ptr<Backend> backend)
      : backend_(std::move(backend)), info_(std::move(info)), schedule_(std::move(schedule)) {}

  // The latent size, and SessionOptions::one_latent.
  using PlanKey = std::pair<Extent, bool>;

  static PlanKey KeyOf(const SessionOptions& options) {
    return {options.latent, options.one_latent};
  }
  PageNeeds PagesOf(const SessionOptions& options) const;
  std::shared_ptr<const Plan> FindPlan(PlanKey key) const;
  absl::StatusOr<std::shared_ptr<const Plan>> PlanFor(PlanKey key, Pause pause);
  absl::StatusOr<std::shared_ptr<Arena>> ArenaFor(PlanKey key, Pause pause);

  const std::shared_ptr<Backend> backend_;
  const ModelInfo info_;
  const Schedule schedule_;
  const OneLatentSchedule one_latent_{schedule_};
  std::unique_ptr<Executor> executor_;
  std::deque<std::shared_ptr<const Plan>> recent_plans_;
  std::map<PlanKey, std::weak_ptr<Arena>> arenas_;
};

}  // namespace vaestream

#endif  // VAESTREAM_DECODER_RUNTIME_DECODER_H_
