#include "decoder/runtime/executor.h"

#include <algorithm>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status_macros.h"

namespace vaestream {
namespace {

absl::StatusOr<std::unique_ptr<Operator>> MakeOperator(const Layer& layer,
                                                       std::span<Weights> weights) {
  const std::vector<Fused::Part>& parts = layer.fused.parts;
  std::vector<Weights> by_part(parts.size());
  // Filters can be large, so they are lent to the set in place of being copied.
  const auto exchange = [&] {
    for (size_t i = 0; i < parts.size(); ++i) {
      if (Computes(parts[i].op)) std::swap(by_part[i], weights[layer.nodes[i]]);
    }
  };
  for (const int input : layer.fused.inputs()) {
    by_part[input].int8_gain = weights[layer.nodes[input]].int8_gain;
  }
  exchange();
  const absl::Cleanup give_back = exchange;
  return layer.set->Make(layer.fused, by_part);
}

}  // namespace

// A member, and how far through its program it is.
struct Executor::Lane {
  const Member* member = nullptr;
  Program program;
  size_t next = 0;

  bool done() const { return next == program.size(); }
  const Launch& launch() const { return program[next]; }
};

absl::StatusOr<std::unique_ptr<Executor>> Executor::Create(const Schedule& schedule,
                                                           std::span<Weights> weights) {
  std::unique_ptr<Executor> executor(new Executor(schedule));
  for (const Layer& layer : schedule.layers()) {
    ASSIGN_OR_RETURN(executor->operators_.emplace_back(), MakeOperator(layer, weights));
  }
  return executor;
}

absl::StatusOr<std::shared_ptr<const Plan>> Executor::MakePlan(Extent latent,
                                                               const OneLatentSchedule* one_latent,
                                                               Pause pause) const {
  auto plan = std::make_shared<Plan>(Plan{.latent = latent, .one_latent = one_latent});
  plan->kernels.resize(operators_.size());
  for (int index = 0; index < std::ssize(operators_); ++index) {
    const Extent extent = schedule_.layers()[index].StepShape(schedule_.graph(), latent).extent;
    for (const int frames : one_latent != nullptr ? one_latent->launch_frames(index)
                                                  : schedule_.launch_frames(index)) {
      std::unique_ptr<BoundOperator>& kernel = plan->kernels[index][frames];
      ASSIGN_OR_RETURN(kernel, operators_[index]->Bind({frames, extent}));
      plan->workspace_bytes = std::max(plan->workspace_bytes, kernel->workspace_bytes());
      pause();
    }
  }
  return plan;
}

absl::Status Executor::Run(std::span<const Member> members, const Probes& probes) const {
  absl::Status status;
  std::vector<Lane> lanes;
  for (const Member& member : members) {
    Position& position = member.state->position_;
    if (member.latent == nullptr && !position.length) position.length = position.step;
    if (std::exchange(member.state->lacks_history_, false)) {
      status.Update(member.state->ZeroPages(schedule_.layers().front().set->device()));
    }
    const OneLatentSchedule* one_latent = member.state->arena_->plan->one_latent;
    Lane& lane = lanes.emplace_back(Lane{
        &member, one_latent != nullptr ? one_latent->For(position.step) : schedule_.For(position)});
    if (!position.flushing()) status.Update(CopyLatent(member, lane.program[lane.next++]));
  }
  std::vector<Lane*> alike;
  for (int layer = 0; layer < std::ssize(operators_); ++layer) {
    while (true) {
      alike.clear();
      for (Lane& lane : lanes) {
        if (lane.done() || lane.launch().layer != layer) continue;
        if (alike.empty() || lane.launch().frames == alike[0]->launch().frames) {
          alike.push_back(&lane);
        }
      }
      if (alike.empty()) break;
      RunTogether(alike, probes, status);
    }
  }
  for (const Member& member : members) ++member.state->position_.step;
  return status;
}

absl::Status Executor::CopyLatent(const Member& member, const Launch& launch) const {
  DecodeState& state = *member.state;
  const Job job = state.Begin(launch);
  const size_t bytes = schedule_.PageBytes(launch.outputs[0][0], state.arena_->plan->latent);
  absl::Status status = schedule_.layers().front().set->device().Copy(
      Queue::kCompute, job.outputs[0][0], member.latent, bytes);
  state.End(launch);
  return status;
}

// Does the next launch of each lane. After an error it launches nothing, but still moves the pages.
void Executor::RunTogether(std::span<Lane* const> lanes, const Probes& probes,
                           absl::Status& status) const {
  const Launch& first = lanes.front()->launch();
  const Layer& layer = schedule_.layers()[first.layer];
  const Arena& arena = *lanes.front()->member->state->arena_;
  std::vector<Job> jobs;
  for (const Lane* lane : lanes) {
    DecodeState& state = *lane->member->state;
    Job job = state.Begin(lane->launch());
    if (state.position_.step < state.rebuild_.first_steps[first.layer]) continue;
    if (layer.last_output() == schedule_.graph().size() - 1) {
      const int64_t earlier =
          lane->launch().first_frame - schedule_.clock().FramesOf(state.position_).begin;
      const Extent frame = arena.plan->latent.Scaled(schedule_.graph().back().shape.scale);
      job.pixels = lane->member->pixels.After(static_cast<int>(earlier), frame);
    }
    jobs.push_back(std::move(job));
  }
  if (status.ok() && !jobs.empty()) {
    if (probes.timeline != nullptr) probes.timeline->SetSection(layer.name);
    status = arena.plan->kernels[first.layer][first.frames]->Run(
        jobs, {arena.workspace.get(), probes.timeline});
  }
  for (const Job& job : jobs) {
    if (status.ok() && probes.after_job) status = probes.after_job(layer, job);
  }
  for (Lane* lane : lanes) lane->member->state->End(lane->program[lane->next++]);
}

}  // namespace vaestream
