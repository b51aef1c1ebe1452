// A model on a device, and the sessions that decode with it, one latent a step.
#ifndef VAESTREAM_DECODER_RUNTIME_DECODER_H_
#define VAESTREAM_DECODER_RUNTIME_DECODER_H_

#include <array>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "decoder/graph/model.h"
#include "decoder/graph/plan.h"
#include "decoder/runtime/page_pool.h"
#include "decoder/runtime/step_buffers.h"
#include "kernels/sets/backend.h"

namespace vaestream {

struct SessionOptions {
  Extent latent;
  PixelFormat format = PixelFormat::kRgb8;
  // The indices within the clip of the first latent given, and of the first whose frames are
  // wanted. Latents between them run only the layers that reach a wanted frame.
  int64_t first_latent = 0;
  int64_t first_wanted_latent = 0;
};

// One thread at a time may use the decoders of one backend and their sessions. A session must not
// outlive its decoder.
class Decoder {
 public:
  class Session;

  // A session has this many StepBuffers, and so at most this many steps whose frames are unread.
  static constexpr int kStepsInFlight = 3;

  struct Step {
    Session* session = nullptr;
    std::string_view latent;  // From PackLatents.
    int buffers = 0;  // Which of the session's StepBuffers; no earlier step may be using it.
  };

  // Loads `source`, as LoadModel does, onto the backend that `request` resolves to.
  static absl::StatusOr<std::unique_ptr<Decoder>> Load(const std::string& source,
                                                       OperatorRequest request);
  // The same for several models, which share one backend.
  static absl::StatusOr<std::vector<std::unique_ptr<Decoder>>> LoadAll(
      std::span<const std::string> sources, OperatorRequest request);
  // `backend` must have been made for the model's specs.
  static absl::StatusOr<std::unique_ptr<Decoder>> Create(Model model,
                                                         std::shared_ptr<Backend> backend);

  // These are thread-safe.
  const ModelInfo& info() const { return model_.info; }
  const Backend& backend() const { return *backend_; }
  const std::vector<Layer>& layers() const { return model_.layers; }
  // "int8" if any layer takes 8 bits, and otherwise the name of the backend's type.
  std::string_view precision() const;
  // See ReplayWork.
  std::span<const double> replay_work() const { return replay_work_; }
  // INVALID_ARGUMENT if no session could have these options.
  absl::Status Check(const SessionOptions& options) const;
  // How many sessions of one size a step may take.
  int MaxBatch(Extent latent) const;
  size_t CacheBytes(Extent latent) const {
    return TotalBytes(CountPages(model_, latent, backend_->dtype()).cache);
  }

  // What Open reserves. The workspace reads 0 until a session of that size has been opened.
  Footprint FootprintOf(const SessionOptions& options) const;

  // Reserves all the memory that the session will use, or is RESOURCE_EXHAUSTED with the numbers.
  absl::StatusOr<std::unique_ptr<Session>> Open(const SessionOptions& options);

  // Queues the next latent of each session, without allocating or waiting. The sessions must be
  // distinct, of one size, and at most MaxBatch; each gets the bytes that it would get alone.
  // After an error the device is lost.
  absl::Status Run(std::span<const Step> steps, Timeline* timeline = nullptr);
  // Queues a session's next latents in one go, on one of its StepBuffers. None of them may be
  // wanted, and there may be at most StepBuffers::kMostLatents. Otherwise as Run.
  absl::Status Replay(Session& session, std::span<const std::string_view> latents, int buffers);

 private:
  struct Arena;

  Decoder(Model model, std::shared_ptr<Backend> backend)
      : backend_(std::move(backend)), model_(std::move(model)), replay_work_(ReplayWork(model_)) {}

  StepBuffers::Sizes BufferSizes(const SessionOptions& options) const;
  std::shared_ptr<const Plan> FindPlan(Extent latent) const;
  absl::StatusOr<std::shared_ptr<const Plan>> PlanFor(Extent latent);
  absl::StatusOr<std::shared_ptr<Arena>> ArenaFor(Extent latent);
  absl::Status RunLayers(std::span<const Step> steps, Timeline* timeline);
  absl::Status RunLayer(int index, std::span<const Step> steps, const RunContext& context);

  const std::shared_ptr<Backend> backend_;
  Model model_;
  const std::vector<double> replay_work_;
  std::vector<std::unique_ptr<Operator>> operators_;
  std::deque<std::shared_ptr<const Plan>> recent_plans_;
  std::map<Extent, std::weak_ptr<Arena>> arenas_;
  std::vector<Job> first_jobs_, steady_jobs_;  // Kept for their capacity.
};

// One clip's causal state: for each convolution, the pages of its last two input frames. Where
// it reads Winograd's points, the layer that makes those keeps the frames in its place.
class Decoder::Session {
 public:
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session();

  // Forgets the clip and starts another; the indices are as in SessionOptions.
  void Reset(int64_t first_latent = 0, int64_t first_wanted_latent = 0);

  // Gives up the host memory that the pixels of its StepResults point into, so that they can
  // outlive the session. Nothing but destroying it may follow.
  std::vector<Buffer> TakeFrames();

  // The page of the last frame that a layer with history has read.
  const void* NewestInput(int layer) const { return history_[layer].back().get(); }

  const StepBuffers& buffers(int index) const { return *buffers_[index]; }

 private:
  friend Decoder;
  using Frames = absl::InlinedVector<PagePool::Page, kMaxFrames>;

  Session(std::shared_ptr<Arena> arena, const Model& model, const SessionOptions& options);

  bool at_first_latent() const { return next_latent_ == 0; }
  // Whether the layer's output for the next latent reaches a wanted frame.
  bool Needs(const Layer& layer) const {
    return next_latent_ + layer.reach >= first_wanted_latent_ &&
           !(at_first_latent() && layer.skips_first_latent());
  }
  // Takes pages for the layer's outputs.
  Job MakeJob(const Layer& layer, int index, const StepBuffers& buffers, DType dtype);
  // Keeps the newest input frames as history, and gives the rest back.
  void Advance(const Layer& layer, int index);

  // In this order, so that pages go back before their reservation, and that before its pool.
  const std::shared_ptr<Arena> arena_;
  std::unique_ptr<PagePool::Reservation> reservation_;
  std::vector<Frames> history_;  // By layer; shorter than two near the start.
  std::vector<Frames> kept_;     // By layer; see Job::kept.
  std::vector<Frames> values_;   // By ValueId; empty between steps.
  Frames scratch_;               // Empty between layers.
  std::array<std::unique_ptr<StepBuffers>, kStepsInFlight> buffers_;
  int64_t next_latent_;
  int64_t first_wanted_latent_;
};

}  // namespace vaestream

#endif  // VAESTREAM_DECODER_RUNTIME_DECODER_H_
