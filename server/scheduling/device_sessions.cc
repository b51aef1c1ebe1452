#include "server/scheduling/device_sessions.h"

#include <algorithm>
#include <new>
#include <string_view>
#include <utility>

#include "absl/status/status_macros.h"

namespace vaestream {

absl::StatusOr<StepResult> SessionTask::Wait() const {
  if (buffers == nullptr) return StepResult{};
  return buffers->Wait();
}

DeviceSessions::DeviceSessions(std::vector<Decoder*> decoders)
    : decoders_(std::move(decoders)),
      weights_bytes_(decoders_.front()->backend().device().allocated_bytes()) {}

Extent DeviceSessions::FrameOf(const SessionRequest& request) const {
  return request.options.latent.Scaled(DecoderOf(request).info().spatial_stride);
}

int DeviceSessions::MaxBatch(const SessionRequest& request) const {
  return DecoderOf(request).MaxBatch(request.options.latent);
}

size_t DeviceSessions::Capacity() const {
  const size_t limit = decoders_.front()->backend().device().memory_limit();
  return limit - std::min(limit, weights_bytes_);
}

Footprint DeviceSessions::FootprintOf(const SessionRequest& request) const {
  return DecoderOf(request).FootprintOf(request.options);
}

absl::Status DeviceSessions::Allocate(SessionId id, const SessionRequest& request,
                                      Pause pause) try {
  ASSIGN_OR_RETURN(auto state, decoders_[request.model]->Open(request.options, pause));
  resident_.emplace(id, std::move(state));
  return absl::OkStatus();
} catch (const std::bad_alloc&) {
  return absl::ResourceExhaustedError("the host has no memory left to plan the session");
}

void DeviceSessions::Transfer(SessionId from, SessionId to) {
  resident_.emplace(to, std::move(resident_.at(from)));
  resident_.erase(from);
}

void DeviceSessions::Restart(SessionId id, const SessionRequest& request,
                             SessionQueue::Position position) {
  const int64_t first_frame = DecoderOf(request).clock().FramesOf({position.first_wanted}).begin;
  resident_.at(id)->set_seed(request.options.seed);
  resident_.at(id)->Restart(position.next, std::max(first_frame, position.first_wanted_frame));
  kept_frames_.erase(id);
}

void DeviceSessions::Evict(SessionId id, bool keep_frames) {
  if (keep_frames) kept_frames_[id] = resident_.at(id)->TakeFrames();
  resident_.erase(id);
}

void DeviceSessions::Free(SessionId id) {
  resident_.erase(id);
  kept_frames_.erase(id);
}

void DeviceSessions::ReleaseFreed() { decoders_.front()->backend().device().ReleaseFreed(); }

absl::Status DeviceSessions::Launch(int model, std::span<SessionTask> batch) {
  const SessionQueue::Task& first = batch.front().task;
  if (first.kind == SessionQueue::Kind::kReset) {
    resident_.at(batch.front().session)->Restart();
    return absl::OkStatus();
  }
  std::vector<Decoder::Step> steps;
  for (auto& [id, task, buffers] : batch) {
    auto& state = *resident_.at(id);
    buffers = &state.buffers(task.buffers);
    steps.push_back({&state, *task.latents.front(), task.buffers});
  }
  if (first.kind != SessionQueue::Kind::kReplay) return decoders_[model]->Run(steps);
  std::vector<std::string_view> latents;
  for (const auto& latent : first.latents) latents.emplace_back(*latent);
  return decoders_[model]->Replay(*steps.front().state, latents, first.buffers);
}

}  // namespace vaestream
