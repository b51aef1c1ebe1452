#include "server/scheduling/session_queue.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "absl/log/check.h"

namespace vaestream {
namespace {

// Another chunk is read while fewer latents than this wait, so the device never idles for input.
constexpr size_t kQueuedLatents = 4;
// Input stops while this many outputs wait for the client. Those with frames are bounded anyway by
// the transfer buffers that they hold, but those of replayed latents hold none.
constexpr size_t kUntakenOutputs = 64;
// The least work that a replayed latent counts as, in whole steps. One that runs no layer must
// still be uploaded.
constexpr double kLeastWork = 0.01;

}  // namespace

SessionQueue::SessionQueue(const Schedule& schedule, const SessionOptions& options)
    : schedule_(schedule), position_{.next = options.first_latent} {
  // A clip that is wanted whole has nothing to rebuild, even if its first steps give no frames.
  if (options.first_wanted_latent > 0) {
    position_.first_wanted_frame = schedule.clock().FirstFrameOf(options.first_wanted_latent);
    position_.first_wanted = schedule.clock().StepOf(position_.first_wanted_frame);
  }
  pushed_ = {options.first_latent, options.first_wanted_latent, position_.first_wanted};
}

void SessionQueue::Opened() {
  if (state_ != State::kOpening) return;
  state_ = State::kDecoding;
  EndIfFinished();
}

void SessionQueue::Fail(absl::Status status) {
  if (state_ == State::kEnded) return;
  state_ = State::kEnded;
  status_ = std::move(status);
  input_closed_ = true;
  entries_.clear();
  running_.clear();
  tail_.clear();
  completed_ = started_ = 0;
}

bool SessionQueue::WantsInput() const {
  // Latents that only rebuild state go several to a task, so more of them may wait.
  return state_ != State::kOpening && !input_closed_ && completed_ < kUntakenOutputs &&
         entries_.size() - started_ <
             kQueuedLatents + std::clamp<int64_t>(unwanted(), 0, replay_depth());
}

void SessionQueue::PushChunk(int64_t first_latent, std::vector<PackedLatent> latents,
                             absl::Time now) {
  if (input_closed_ || latents.empty()) return;
  const int count = static_cast<int>(latents.size());
  const int64_t silent = std::max<int64_t>(0, pushed_.first_wanted_step - first_latent);
  for (int i = 0; i < count; ++i) {
    entries_.push_back({.latent = std::make_shared<PackedLatent>(std::move(latents[i])),
                        .arrived = now,
                        .position = static_cast<int>(std::max<int64_t>(0, i - silent)),
                        .begins_chunk = i == 0});
  }
  entries_.back().output.receipt = {first_latent, count};
  pushed_.length = first_latent + count;
}

void SessionQueue::PushFlush(absl::Time now) {
  if (pushed_.length <= pushed_.first_wanted_latent) return;
  const int steps = schedule_.clock().FlushSteps(pushed_.length);
  for (int i = 0; i < steps; ++i) {
    entries_.push_back({.latent = std::make_shared<PackedLatent>(), .arrived = now, .position = i});
  }
}

void SessionQueue::PushReset(absl::Time now) {
  if (input_closed_) return;
  PushFlush(now);
  entries_.push_back({.arrived = now, .output = {.reset = true}});
  pushed_ = {};
}

void SessionQueue::FinishInput(absl::Time now) {
  if (!input_closed_) PushFlush(now);
  CloseInput(absl::OkStatus());
}

void SessionQueue::CloseInput(absl::Status status) {
  if (std::exchange(input_closed_, true)) return;
  status_ = std::move(status);
  EndIfFinished();
}

bool SessionQueue::CanStart() const {
  return state_ == State::kDecoding && started_ < entries_.size() &&
         buffers_held_ < DecodeState::kStepsInFlight;
}

SessionQueue::Preview SessionQueue::Next() const {
  const Entry& first = entries_[started_];
  Preview next = {.arrived = first.arrived, .position = first.position};
  if (first.output.reset) return next;
  next.rebuilding = replayed_last_ && unwanted() <= replay_depth();
  if (unwanted() <= 0) {
    const bool whole = position_.next > schedule_.lookahead() && !first.latent->empty();
    next.kind = whole ? Kind::kStep : Kind::kPartial;
    next.latents = 1;
    next.steps = 1;
    return next;
  }
  next.kind = Kind::kReplay;
  for (size_t i = started_; i < entries_.size() && !entries_[i].output.reset; ++i) {
    const int64_t distance = unwanted() - next.latents;
    if (distance == 0 || next.latents == StepBuffers::kMostLatents) break;
    const double work =
        std::max(distance > replay_depth() ? 0 : schedule_.replay_work()[distance], kLeastWork);
    // A longer task would hold up real-time sessions for more than a step does.
    if (next.latents > 0 && next.steps + work > 1) break;
    ++next.latents;
    next.steps += work;
  }
  return next;
}

SessionQueue::Task SessionQueue::Start(absl::Time now) {
  const Preview next = Next();
  next_buffers_ = (next_buffers_ + 1) % DecodeState::kStepsInFlight;
  ++buffers_held_;
  Task task = {.kind = next.kind, .buffers = next_buffers_};
  replayed_last_ = next.kind == Kind::kReplay;
  running_.push_back(std::max(next.latents, 1));
  if (next.kind == Kind::kReset) {
    ++started_;
    position_ = {};
    tail_.clear();
  }
  for (int i = 0; i < next.latents; ++i) {
    Entry& entry = entries_[started_++];
    entry.queued = now - entry.arrived;
    task.latents.push_back(entry.latent);
    tail_.push_back(std::move(entry.latent));
    if (std::ssize(tail_) > replay_depth()) tail_.pop_front();
    ++position_.next;
  }
  // The sets of transfer buffers are handed out in rotation, so they must be released in the same
  // order. A set that carries frames is released when the client has taken them, in Pop. A replay
  // gives no frames, so its set is released as soon as it completes. That cannot overtake an
  // earlier set with frames, because a replay only starts when no frames are waiting to be taken.
  entries_[started_ - 1].holds_buffers = next.kind != Kind::kReplay;
  return task;
}

void SessionQueue::Complete(const absl::StatusOr<StepResult>& result) {
  if (running_.empty()) return;  // Dropped by an earlier failure.
  if (!result.ok()) {
    entries_.resize(completed_);
    running_.clear();
    started_ = completed_;
    input_closed_ = true;
    status_ = result.status();
    return EndIfFinished();
  }
  const int count = running_.front();
  running_.pop_front();
  for (int i = 0; i < count; ++i) {
    Entry& entry = entries_[completed_++];
    entry.output.step = *result;
    entry.output.step.device_ms /= count;
    if (entry.begins_chunk) totals_ = {.queued = entry.queued};
    totals_.decode_ms += entry.output.step.device_ms;
    if (entry.output.receipt) {
      entry.output.receipt->queued = totals_.queued;
      entry.output.receipt->decode_ms = totals_.decode_ms;
    }
  }
  if (!entries_[completed_ - 1].holds_buffers) --buffers_held_;
}

void SessionQueue::Park() {
  CHECK(running_.empty());
  if (state_ == State::kDecoding) state_ = State::kParked;
}

bool SessionQueue::WantsWake() const {
  return state_ == State::kParked && completed_ == 0 && !entries_.empty();
}

SessionQueue::Position SessionQueue::Wake() {
  CHECK(WantsWake());
  state_ = State::kDecoding;
  // If a Reset comes next, the old clip's state would be discarded at once, so it is not rebuilt.
  if (entries_.front().output.reset) {
    tail_.clear();
    position_ = {};
  }
  position_.first_wanted = std::max(position_.first_wanted, position_.next);
  position_.next -= std::ssize(tail_);
  for (auto& latent : std::views::reverse(tail_)) {
    entries_.push_front({.latent = std::move(latent), .arrived = entries_.front().arrived});
  }
  tail_.clear();
  return position_;
}

std::optional<Output> SessionQueue::Front() const {
  if (completed_ == 0) return std::nullopt;
  return entries_.front().output;
}

void SessionQueue::Pop() {
  if (completed_ == 0) return;  // Dropped by a failure since Front.
  buffers_held_ -= entries_.front().holds_buffers;
  entries_.pop_front();
  --completed_;
  --started_;
  EndIfFinished();
}

void SessionQueue::EndIfFinished() {
  if (state_ != State::kOpening && input_closed_ && entries_.empty()) state_ = State::kEnded;
}

}  // namespace vaestream
