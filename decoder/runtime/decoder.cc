#include "decoder/runtime/decoder.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "absl/log/check.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_format.h"
#include "decoder/runtime/specialize.h"

namespace vaestream {
namespace {

// Sessions share a step until they add up to this many pixels, which fill a large GPU.
constexpr int64_t kBatchPixels = int64_t{1} << 19;
constexpr int kLargestBatch = 16;

// Plans of this many sizes outlive their sessions, so that a warm server opens quickly.
constexpr size_t kPlansKept = 4;

}  // namespace

// The memory that all sessions of one size share.
struct Decoder::Arena {
  std::shared_ptr<const Plan> plan;
  Buffer workspace;
  PagePool pool;
  // One for each session that can be in a step at once.
  std::vector<std::unique_ptr<PagePool::Reservation>> working_sets;
  size_t sessions = 0;
};

absl::StatusOr<std::unique_ptr<Decoder>> Decoder::Load(const std::string& source,
                                                       OperatorRequest request) {
  ASSIGN_OR_RETURN(auto decoders, LoadAll({&source, 1}, request));
  return std::move(decoders.front());
}

absl::StatusOr<std::vector<std::unique_ptr<Decoder>>> Decoder::LoadAll(
    std::span<const std::string> sources, OperatorRequest request) {
  ASSIGN_OR_RETURN(const Resolution resolution, ResolveHere(request));
  std::vector<Model> models;
  std::vector<OpSpec> specs;
  for (const std::string& source : sources) {
    Model& model = models.emplace_back();
    ASSIGN_OR_RETURN(model, LoadModel(source));
    RETURN_IF_ERROR(Specialize(model, resolution.forms, request));
    std::ranges::copy(model.Specs(), std::back_inserter(specs));
  }
  ASSIGN_OR_RETURN(const std::shared_ptr<Backend> backend, Backend::Create(request, specs));
  std::vector<std::unique_ptr<Decoder>> decoders;
  for (Model& model : models) {
    ASSIGN_OR_RETURN(decoders.emplace_back(), Create(std::move(model), backend));
  }
  return decoders;
}

absl::StatusOr<std::unique_ptr<Decoder>> Decoder::Create(Model model,
                                                         std::shared_ptr<Backend> backend) {
  std::unique_ptr<Decoder> decoder(new Decoder(std::move(model), std::move(backend)));
  for (Layer& layer : decoder->model_.layers) {
    RETURN_IF_ERROR(Validate(layer.spec, layer.InputShape({1, 1}, /*first_latent=*/false)));
    const OpWeights weights = std::exchange(layer.weights, {});
    ASSIGN_OR_RETURN(decoder->operators_.emplace_back(),
                     decoder->backend_->SetFor(layer.spec).Make(layer.spec, weights));
  }
  decoder->first_jobs_.reserve(kLargestBatch);
  decoder->steady_jobs_.reserve(kLargestBatch);
  return decoder;
}

std::string_view Decoder::precision() const {
  const auto takes_int8 = [](const Layer& layer) { return layer.spec.in_form == Form::kInt8; };
  return std::ranges::any_of(layers(), takes_int8) ? "int8" : Name(backend_->dtype());
}

absl::Status Decoder::Check(const SessionOptions& options) const {
  constexpr int kLongestSide = 1 << 14;
  const int longest = kLongestSide / info().spatial_stride;
  const auto [height, width] = options.latent;
  if (std::min(height, width) < 1 || std::max(height, width) > longest) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "a latent's height and width must be from 1 to %d, not %d and %d", longest, height, width));
  }
  constexpr int64_t kLastLatent = int64_t{1} << 48;
  const int64_t first = options.first_latent;
  const int64_t wanted = options.first_wanted_latent;
  if (first < 0 || wanted < first || wanted > kLastLatent) {
    return absl::InvalidArgumentError(
        absl::StrFormat("first_wanted_latent is %u; it must be from first_latent, %u, to %d",
                        static_cast<uint64_t>(wanted), static_cast<uint64_t>(first), kLastLatent));
  }
  const int64_t latest_start = std::max<int64_t>(0, wanted - info().history_latents);
  if (first > latest_start) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "the frames of latent %d depend on the latents from %d on, but first_latent is %d", wanted,
        latest_start, first));
  }
  return absl::OkStatus();
}

int Decoder::MaxBatch(Extent latent) const {
  const int64_t pixels = latent.Scaled(info().spatial_stride).pixels();
  return static_cast<int>(std::clamp<int64_t>(kBatchPixels / pixels, 1, kLargestBatch));
}

StepBuffers::Sizes Decoder::BufferSizes(const SessionOptions& options) const {
  return {
      .latent_bytes = FrameBytes(options.latent, layers()[0].spec.in_channels, backend_->dtype()),
      .frame = options.latent.Scaled(info().spatial_stride),
      .frame_bytes = PixelBytes(options.latent.Scaled(info().spatial_stride), options.format),
      .frames = info().temporal_stride,
      .format = options.format};
}

Footprint Decoder::FootprintOf(const SessionOptions& options) const {
  const PageNeeds pages = CountPages(model_, options.latent, backend_->dtype());
  const std::shared_ptr<const Plan> plan = FindPlan(options.latent);
  return {.own = TotalBytes(pages.cache) + kStepsInFlight * BufferSizes(options).total(),
          .working = TotalBytes(pages.working),
          .max_batch = MaxBatch(options.latent),
          .workspace = plan == nullptr ? 0
                                       : RoundUp(std::max<size_t>(plan->workspace_bytes, 1),
                                                 kAddressAlignment)};
}

absl::StatusOr<std::unique_ptr<Decoder::Session>> Decoder::Open(const SessionOptions& options) {
  RETURN_IF_ERROR(Check(options));
  Device& device = backend_->device();
  const Extent frame = options.latent.Scaled(info().spatial_stride);
  const PageNeeds pages = CountPages(model_, options.latent, backend_->dtype());
  const StepBuffers::Sizes sizes = BufferSizes(options);
  const Footprint footprint = FootprintOf(options);

  // Refuses before anything is planned or allocated.
  const auto shared = arenas_.find(options.latent);
  const size_t peers = shared == arenas_.end() ? 0 : shared->second.use_count();
  const bool adds_working_set = peers < footprint.max_batch;
  const size_t needed = footprint.own + (adds_working_set ? footprint.working : 0);
  if (device.allocated_bytes() + needed > device.memory_limit()) {
    return absl::ResourceExhaustedError(absl::StrFormat(
        "a session of %dx%d needs %.1f MiB, and %.1f of the %.1f MiB on %s are in use", frame.width,
        frame.height, Mebibytes(needed), Mebibytes(device.allocated_bytes()),
        Mebibytes(device.memory_limit()), device.name()));
  }

  ASSIGN_OR_RETURN(std::shared_ptr<Arena> arena, ArenaFor(options.latent));
  std::unique_ptr<Session> session(new Session(arena, model_, options));
  if (adds_working_set) {
    ASSIGN_OR_RETURN(auto working_set, arena->pool.Reserve(pages.working));
    arena->working_sets.push_back(std::move(working_set));
  }
  ASSIGN_OR_RETURN(session->reservation_, arena->pool.Reserve(pages.cache));
  for (std::unique_ptr<StepBuffers>& buffers : session->buffers_) {
    ASSIGN_OR_RETURN(buffers, StepBuffers::Create(device, sizes));
  }
  return session;
}

std::shared_ptr<const Plan> Decoder::FindPlan(Extent latent) const {
  for (const auto& plan : recent_plans_) {
    if (plan->latent == latent) return plan;
  }
  const auto found = arenas_.find(latent);
  return found == arenas_.end() || found->second.expired() ? nullptr : found->second.lock()->plan;
}

absl::StatusOr<std::shared_ptr<const Plan>> Decoder::PlanFor(Extent latent) {
  if (auto plan = FindPlan(latent)) return plan;
  ASSIGN_OR_RETURN(auto plan, MakePlan(model_, operators_, latent));
  if (recent_plans_.size() == kPlansKept) recent_plans_.pop_front();
  return recent_plans_.emplace_back(std::move(plan));
}

absl::StatusOr<std::shared_ptr<Decoder::Arena>> Decoder::ArenaFor(Extent latent) {
  std::erase_if(arenas_, [](const auto& entry) { return entry.second.expired(); });
  if (const auto found = arenas_.find(latent); found != arenas_.end()) return found->second.lock();
  ASSIGN_OR_RETURN(auto plan, PlanFor(latent));
  ASSIGN_OR_RETURN(Buffer workspace, backend_->device().Allocate(plan->workspace_bytes));
  auto arena =
      std::make_shared<Arena>(std::move(plan), std::move(workspace), PagePool(backend_->device()));
  arenas_[latent] = arena;
  return arena;
}

absl::Status Decoder::Run(std::span<const Step> steps, Timeline* timeline) {
  const Arena& arena = *steps.front().session->arena_;
  CHECK_LE(steps.size(), arena.working_sets.size());
  for (const Step& step : steps) {
    CHECK_EQ(step.session->arena_.get(), &arena) << "sessions of different sizes in one step";
    RETURN_IF_ERROR(step.session->buffers_[step.buffers]->Begin({&step.latent, 1}));
  }
  if (timeline != nullptr) {
    RETURN_IF_ERROR(timeline->StartRound());
  }
  absl::Status status = RunLayers(steps, timeline);
  for (const Step& step : steps) {
    Session& session = *step.session;
    const int64_t latent = session.next_latent_ - 1;
    const int64_t first = info().FirstFrameOf(latent);
    const bool wanted = latent >= session.first_wanted_latent_;
    status.Update(session.buffers_[step.buffers]->End(
        first, wanted ? static_cast<int>(info().FirstFrameOf(latent + 1) - first) : 0));
  }
  return status;
}

absl::Status Decoder::Replay(Session& session, std::span<const std::string_view> latents,
                             int buffers) {
  CHECK_LE(session.next_latent_ + std::ssize(latents), session.first_wanted_latent_);
  StepBuffers& carrier = *session.buffers_[buffers];
  RETURN_IF_ERROR(carrier.Begin(latents));
  absl::Status status;
  for (; carrier.latent_ < latents.size() && status.ok(); ++carrier.latent_) {
    status = RunLayers({{{.session = &session, .buffers = buffers}}}, nullptr);
  }
  status.Update(carrier.End(info().FirstFrameOf(session.next_latent_), 0));
  return status;
}

absl::Status Decoder::RunLayers(std::span<const Step> steps, Timeline* timeline) {
  const RunContext context = {steps.front().session->arena_->workspace.get(), timeline};
  absl::Status status;
  for (int index = 0; index < std::ssize(layers()) && status.ok(); ++index) {
    if (timeline != nullptr) timeline->SetSection(layers()[index].name);
    status = RunLayer(index, steps, context);
  }
  for (const Step& step : steps) {
    for (Session::Frames& frames : step.session->values_) frames.clear();
    ++step.session->next_latent_;
  }
  return status;
}

absl::Status Decoder::RunLayer(int index, std::span<const Step> steps, const RunContext& context) {
  const Layer& layer = layers()[index];
  first_jobs_.clear();
  steady_jobs_.clear();
  for (const Step& step : steps) {
    Session& session = *step.session;
    if (!session.Needs(layer)) continue;
    (session.at_first_latent() ? first_jobs_ : steady_jobs_)
        .push_back(
            session.MakeJob(layer, index, *session.buffers_[step.buffers], backend_->dtype()));
  }
  const Plan::Kernels& kernels = steps.front().session->arena_->plan->layers[index];
  absl::Status status;
  if (!first_jobs_.empty()) status = kernels.first->Run(first_jobs_, context);
  if (!steady_jobs_.empty()) status.Update(kernels.steady->Run(steady_jobs_, context));
  for (const Step& step : steps) step.session->Advance(layer, index);
  return status;
}

Decoder::Session::Session(std::shared_ptr<Arena> arena, const Model& model,
                          const SessionOptions& options)
    : arena_(std::move(arena)),
      history_(model.layers.size()),
      kept_(model.layers.size()),
      values_(model.values),
      next_latent_(options.first_latent),
      first_wanted_latent_(options.first_wanted_latent) {
  ++arena_->sessions;
}

Decoder::Session::~Session() {
  if (--arena_->sessions < arena_->working_sets.size()) arena_->working_sets.pop_back();
}

void Decoder::Session::Reset(int64_t first_latent, int64_t first_wanted_latent) {
  for (Frames& frames : history_) frames.clear();
  next_latent_ = first_latent;
  first_wanted_latent_ = first_wanted_latent;
}

std::vector<Buffer> Decoder::Session::TakeFrames() {
  std::vector<Buffer> frames;
  for (const auto& buffers : buffers_) frames.push_back(buffers->TakeFrames());
  return frames;
}

Job Decoder::Session::MakeJob(const Layer& layer, int index, const StepBuffers& buffers,
                              DType dtype) {
  const OpSpec& spec = layer.spec;
  const auto handles = [](const Frames& frames, auto out) {
    return std::ranges::transform(frames, out, [](const auto& page) { return page.get(); }).out;
  };
  Job job = {.pixels = buffers.target()};
  // History that does not exist yet stays null.
  const Frames& history = history_[index];
  auto* fresh = handles(history, job.input.data() + spec.history() - history.size());
  if (layer.input == kLatentValue) *fresh = buffers.latent();
  handles(values_[layer.input], fresh);

  const OpShape out = OutputShape(spec, layer.InputShape(arena_->plan->latent, at_first_latent()));
  const auto fill = [&](Frames& frames, int count, auto& to, Form form = Form::kPlain) {
    while (frames.size() < count) {
      frames.push_back(arena_->pool.Take(FrameBytes(out.extent, spec.out_channels, dtype, form)));
    }
    handles(frames, to.data());
  };
  if (spec.residual) {
    handles(values_[layer.residual], job.residual.data());
    if (spec.raw) values_[layer.raw].swap(values_[layer.residual]);
  }
  if (spec.raw) fill(values_[layer.raw], out.frames, job.raw);
  if (spec.norm != Norm::kNone) {
    fill(values_[layer.normed], PagesFor(spec.out_form, out.frames), job.normed, spec.out_form);
  }
  // Whatever these hold at first reaches only points that nothing reads, since this layer's reach
  // is longer than their reader's.
  fill(kept_[index], spec.kept(), job.kept);
  fill(scratch_, ScratchPages(spec, out.frames), job.scratch);
  return job;
}

void Decoder::Session::Advance(const Layer& layer, int index) {
  scratch_.clear();
  if (layer.only_looks()) {
    // A clip's first latent is one frame throughout: the last of those that it is spread to.
    Frames& spread = values_[layer.raw];
    if (at_first_latent() && !spread.empty()) spread.erase(spread.begin(), spread.end() - 1);
    return;
  }
  Frames& input = values_[layer.input];
  if (at_first_latent() && layer.skips_first_latent()) return values_[layer.raw].swap(input);
  if (layer.spec.residual) values_[layer.residual].clear();
  Frames& history = history_[index];
  std::ranges::move(input, std::back_inserter(history));
  input.clear();
  const ptrdiff_t surplus = std::ssize(history) - layer.spec.history();
  if (surplus > 0) history.erase(history.begin(), history.begin() + surplus);
}

}  // namespace vaestream
