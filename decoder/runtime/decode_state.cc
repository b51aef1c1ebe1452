#include "decoder/runtime/decode_state.h"

#include <utility>

namespace vaestream {

DecodeState::DecodeState(std::shared_ptr<Arena> arena, const Schedule& schedule)
    : schedule_(schedule), arena_(std::move(arena)) {
  ++arena_->sessions;
}

DecodeState::~DecodeState() {
  if (--arena_->sessions < arena_->working_sets.size()) arena_->working_sets.pop_back();
}

void DecodeState::Restart(int64_t step, int64_t first_wanted_frame) {
  position_ = {step};
  first_wanted_frame_ = first_wanted_frame;
  rebuild_ = schedule_.RebuildFor(first_wanted_frame);
  lacks_history_ = step > rebuild_.first_latent;
  pages_.clear();
  if (arena_->plan->one_latent != nullptr) return;
  for (const PageId id : schedule_.HeldBefore(position_)) Take(id);
}

absl::Status DecodeState::SkipToSteadySteps(Device& device) {
  Restart();
  pages_.clear();
  position_ = {schedule_.clock().steady_step()};
  for (const PageId id : schedule_.HeldBefore(position_)) Take(id);
  return ZeroPages(device);
}

absl::Status DecodeState::ZeroPages(Device& device) {
  absl::Status status;
  for (const auto& [id, page] : pages_) {
    status.Update(device.Fill(page.get(), 0, schedule_.PageBytes(id, arena_->plan->latent)));
  }
  return status;
}

std::vector<Buffer> DecodeState::TakeFrames() {
  std::vector<Buffer> frames;
  for (const auto& buffers : buffers_) frames.push_back(buffers->TakeFrames());
  return frames;
}

Job DecodeState::Begin(const Launch& launch) {
  for (const PageId id : launch.kept) {
    if (!pages_.contains(id)) Take(id);  // Only a clip of one latent starts without them.
  }
  Job job = {.kept = Find(launch.kept), .first_frame = launch.first_frame, .seed = seed_};
  for (const PageIds& ids : launch.inputs) job.inputs.push_back(Find(ids));
  for (const PageIds& ids : launch.outputs) {
    for (size_t i = 0; i < ids.size(); ++i) {
      if (launch.in_place_input && job.outputs.empty()) {
        const PageId source = launch.inputs[*launch.in_place_input][i];
        pages_.emplace(ids[i], std::move(pages_.extract(source).mapped()));
      } else {
        Take(ids[i]);
      }
    }
    job.outputs.push_back(Find(ids));
  }
  for (const PageId id : launch.scratch) Take(id);
  job.scratch = Find(launch.scratch);
  return job;
}

void DecodeState::End(const Launch& launch) {
  for (const PageId id : launch.give_back) pages_.erase(id);
}

void DecodeState::Take(PageId id) {
  pages_.emplace(id, arena_->pool.Take(schedule_.PageBytes(id, arena_->plan->latent)));
}

Pages DecodeState::Find(const PageIds& ids) const {
  Pages pages;
  for (const PageId id : ids) {
    pages.push_back(id.value == PageId::kZeros ? nullptr : pages_.at(id).get());
  }
  return pages;
}

}  // namespace vaestream
