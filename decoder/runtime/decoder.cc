#include "decoder/runtime/decoder.h"

#include <algorithm>
#include <utility>

#include "absl/log/check.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_format.h"

namespace vaestream {
namespace {

// Sessions share a step until they add up to this many pixels, which fill a large GPU.
constexpr int64_t kBatchPixels = int64_t{1} << 19;
constexpr int kLargestBatch = 16;

// Plans of this many sizes outlive their sessions, so that a warm server opens quickly.
constexpr size_t kPlansKept = 4;

}  // namespace

absl::StatusOr<std::unique_ptr<Decoder>> Decoder::Create(Model& model, std::vector<Layer> layers,
                                                         std::shared_ptr<Backend> backend) {
  Schedule schedule(Clock(model.graph), std::move(layers), backend->dtype());
  std::unique_ptr<Decoder> decoder(
      new Decoder(model.info, std::move(schedule), std::move(backend)));
  ASSIGN_OR_RETURN(decoder->executor_, Executor::Create(decoder->schedule_, model.weights));
  return decoder;
}

std::string_view Decoder::precision() const {
  const bool int8 = std::ranges::any_of(schedule_.layers(), &Layer::reads_int8);
  return int8 ? Name(Precision::kInt8) : Name(backend_->dtype());
}

absl::Status Decoder::Check(const SessionOptions& options) const {
  constexpr int kLongestSide = 1 << 14;
  const int longest = kLongestSide / info().spatial_stride;
  const auto [height, width] = options.latent;
  if (std::min(height, width) < info().least_latent_side || std::max(height, width) > longest) {
    return absl::InvalidArgumentError(
        absl::StrFormat("a latent's height and width must be from %d to %d, not %d and %d",
                        info().least_latent_side, longest, height, width));
  }
  constexpr int64_t kLastLatent = int64_t{1} << 48;
  const int64_t first = options.first_latent;
  const int64_t wanted = options.first_wanted_latent;
  if (first < 0 || wanted < first || wanted > kLastLatent) {
    return absl::InvalidArgumentError(
        absl::StrFormat("first_wanted_latent is %u; it must be from first_latent, %u, to %d",
                        static_cast<uint64_t>(wanted), static_cast<uint64_t>(first), kLastLatent));
  }
  const int64_t latest_start = std::max<int64_t>(0, wanted - schedule_.least_history());
  if (first > latest_start) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "the frames of latent %d depend on the latents from %d on, but first_latent is %d", wanted,
        latest_start, first));
  }
  if (options.one_latent && first > 0) {
    return absl::InvalidArgumentError(
        absl::StrFormat("first_latent is %d, but the clip has only one latent", first));
  }
  return absl::OkStatus();
}

bool Decoder::RebuildsExactly(const SessionOptions& options) const {
  const int64_t first_frame = clock().FirstFrameOf(options.first_wanted_latent);
  return options.first_latent <= schedule_.RebuildFor(first_frame).first_latent;
}

int Decoder::MaxBatch(Extent latent) const {
  const int64_t pixels = latent.Scaled(info().spatial_stride).pixels();
  return static_cast<int>(std::clamp<int64_t>(kBatchPixels / pixels, 1, kLargestBatch));
}

StepBuffers::Sizes Decoder::BufferSizes(const SessionOptions& options) const {
  return {.latent_bytes = schedule_.PageBytes({.value = 0}, options.latent),
          .frame = options.latent.Scaled(info().spatial_stride),
          .frame_bytes = PixelBytes(options.latent.Scaled(info().spatial_stride), options.format),
          .frames = schedule_.most_frames(),
          .format = options.format};
}

PageNeeds Decoder::PagesOf(const SessionOptions& options) const {
  return options.one_latent ? one_latent_.pages(options.latent) : schedule_.pages(options.latent);
}

Footprint Decoder::FootprintOf(const SessionOptions& options) const {
  const PageNeeds pages = PagesOf(options);
  const std::shared_ptr<const Plan> plan = FindPlan(KeyOf(options));
  return {
      .own = TotalBytes(pages.cache) + DecodeState::kStepsInFlight * BufferSizes(options).total(),
      .working = TotalBytes(pages.working),
      .max_batch = MaxBatch(options.latent),
      .workspace = plan == nullptr
                       ? 0
                       : RoundUp(std::max<size_t>(plan->workspace_bytes, 1), kAddressAlignment)};
}

absl::StatusOr<std::unique_ptr<DecodeState>> Decoder::Open(const SessionOptions& options,
                                                           Pause pause) {
  RETURN_IF_ERROR(Check(options));
  Device& device = backend_->device();
  const Extent frame = options.latent.Scaled(info().spatial_stride);
  const PageNeeds pages = PagesOf(options);
  const StepBuffers::Sizes sizes = BufferSizes(options);
  const Footprint footprint = FootprintOf(options);

  // Refuses before anything is planned or allocated.
  const auto shared = arenas_.find(KeyOf(options));
  const size_t peers = shared == arenas_.end() ? 0 : shared->second.use_count();
  const bool adds_working_set = peers < footprint.max_batch;
  const size_t needed = footprint.own + (adds_working_set ? footprint.working : 0);
  if (device.allocated_bytes() + needed > device.memory_limit()) {
    return absl::ResourceExhaustedError(absl::StrFormat(
        "a session of %dx%d needs %.1f MiB, and %.1f of the %.1f MiB on %s are in use", frame.width,
        frame.height, Mebibytes(needed), Mebibytes(device.allocated_bytes()),
        Mebibytes(device.memory_limit()), device.name()));
  }

  ASSIGN_OR_RETURN(std::shared_ptr<Arena> arena, ArenaFor(KeyOf(options), pause));
  std::unique_ptr<DecodeState> state(new DecodeState(arena, schedule_));
  if (adds_working_set) {
    ASSIGN_OR_RETURN(auto working_set, arena->pool.Reserve(pages.working, pause));
    arena->working_sets.push_back(std::move(working_set));
  }
  ASSIGN_OR_RETURN(state->reservation_, arena->pool.Reserve(pages.cache, pause));
  for (std::unique_ptr<StepBuffers>& buffers : state->buffers_) {
    ASSIGN_OR_RETURN(buffers, StepBuffers::Create(device, sizes));
    pause();
  }
  state->set_seed(options.seed);
  state->Restart(options.first_latent, clock().FirstFrameOf(options.first_wanted_latent));
  return state;
}

std::shared_ptr<const Plan> Decoder::FindPlan(PlanKey key) const {
  for (const auto& plan : recent_plans_) {
    if (PlanKey(plan->latent, plan->one_latent != nullptr) == key) return plan;
  }
  const auto found = arenas_.find(key);
  return found == arenas_.end() || found->second.expired() ? nullptr : found->second.lock()->plan;
}

absl::StatusOr<std::shared_ptr<const Plan>> Decoder::PlanFor(PlanKey key, Pause pause) {
  if (auto plan = FindPlan(key)) return plan;
  ASSIGN_OR_RETURN(auto plan,
                   executor_->MakePlan(key.first, key.second ? &one_latent_ : nullptr, pause));
  if (recent_plans_.size() == kPlansKept) recent_plans_.pop_front();
  return recent_plans_.emplace_back(std::move(plan));
}

absl::StatusOr<std::shared_ptr<Arena>> Decoder::ArenaFor(PlanKey key, Pause pause) {
  std::erase_if(arenas_, [](const auto& entry) { return entry.second.expired(); });
  if (const auto found = arenas_.find(key); found != arenas_.end()) return found->second.lock();
  ASSIGN_OR_RETURN(auto plan, PlanFor(key, pause));
  ASSIGN_OR_RETURN(Buffer workspace, backend_->device().Allocate(plan->workspace_bytes));
  auto arena =
      std::make_shared<Arena>(std::move(plan), std::move(workspace), PagePool(backend_->device()));
  arenas_[key] = arena;
  return arena;
}

absl::Status Decoder::Run(std::span<const Step> steps, const Probes& probes) {
  const Arena& arena = *steps.front().state->arena_;
  CHECK_LE(steps.size(), arena.working_sets.size());
  std::vector<Executor::Member> members;
  for (const auto& [state, latent, index] : steps) {
    CHECK_EQ(state->arena_.get(), &arena) << "sessions of different sizes in one step";
    StepBuffers& buffers = *state->buffers_[index];
    RETURN_IF_ERROR(buffers.Begin({&latent, 1}));
    members.push_back({state, latent.empty() ? nullptr : buffers.latent(0), buffers.target()});
  }
  if (probes.timeline != nullptr) {
    RETURN_IF_ERROR(probes.timeline->StartRound());
  }
  absl::Status status = executor_->Run(members, probes);
  for (const auto& [state, latent, index] : steps) {
    const Range frames = clock().FramesOf({state->position_.step - 1, state->position_.length});
    status.Update(state->buffers_[index]->End(frames, state->first_wanted_frame_));
  }
  return status;
}

absl::Status Decoder::Replay(DecodeState& state, std::span<const std::string_view> latents,
                             int buffers) {
  CHECK_LE(state.position_.step + std::ssize(latents), state.rebuild_.first_steps.back());
  StepBuffers& carrier = *state.buffers_[buffers];
  RETURN_IF_ERROR(carrier.Begin(latents));
  absl::Status status;
  for (size_t i = 0; i < latents.size() && status.ok(); ++i) {
    status = executor_->Run({{{&state, latents[i].empty() ? nullptr : carrier.latent(i)}}}, {});
  }
  status.Update(carrier.End({}, state.first_wanted_frame_));
  return status;
}

}  // namespace vaestream
