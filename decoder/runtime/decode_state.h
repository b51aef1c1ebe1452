#ifndef VAESTREAM_DECODER_RUNTIME_DECODE_STATE_H_
#define VAESTREAM_DECODER_RUNTIME_DECODE_STATE_H_

#include <array>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "decoder/graph/schedule.h"
#include "decoder/runtime/plan.h"
#include "decoder/runtime/step_buffers.h"

namespace vaestream {

// One session on the device: where it stands in its clip, and the pages that it holds. Made by
// Decoder::Open, and must not outlive its decoder.
class DecodeState {
 public:
  // A session has this many StepBuffers, and so at most this many steps whose frames are unread.
  static constexpr int kStepsInFlight = 3;

  DecodeState(const DecodeState&) = delete;
  DecodeState& operator=(const DecodeState&) = delete;
  ~DecodeState();

  // Forgets the clip, and goes on from `step` of another. Only the layers that reach
  // `first_wanted_frame` or a later one run. If `step` is too late for all of those, what they lack
  // reads as zeros. Within Schedule::least_history, that changes nothing but the rounding.
  void Restart(int64_t step = 0, int64_t first_wanted_frame = 0);

  // For timing: goes on from the middle of a clip whose caches are zeros, so that the next step
  // runs every layer. Its frames mean nothing.
  absl::Status SkipToSteadySteps(Device& device);

  // Of the noise, in a decoder that has any.
  void set_seed(uint64_t seed) { seed_ = seed; }

  // Gives up the host memory that the pixels of its StepResults point into, so that they can
  // outlive the session. Nothing but destroying it may follow.
  std::vector<Buffer> TakeFrames();

  const StepBuffers& buffers(int index) const { return *buffers_[index]; }

 private:
  friend class Decoder;
  friend class Executor;

  DecodeState(std::shared_ptr<Arena> arena, const Schedule& schedule);

  // Takes the pages that `launch` writes, and returns all that it uses.
  Job Begin(const Launch& launch);
  void End(const Launch& launch);
  void Take(PageId id);
  absl::Status ZeroPages(Device& device);
  Pages Find(const PageIds& ids) const;

  const Schedule& schedule_;
  // In this order, so that pages go back before their reservation, and that before its pool.
  const std::shared_ptr<Arena> arena_;
  std::unique_ptr<PagePool::Reservation> reservation_;
  absl::flat_hash_map<PageId, PagePool::Page> pages_;

  std::array<std::unique_ptr<StepBuffers>, kStepsInFlight> buffers_;
  Position position_;  // Of the next step.
  int64_t first_wanted_frame_ = 0;
  Rebuild rebuild_;
  bool lacks_history_ = false;  // The next step must first zero the pages.
  uint64_t seed_ = 0;
};

}  // namespace vaestream

#endif  // VAESTREAM_DECODER_RUNTIME_DECODE_STATE_H_
