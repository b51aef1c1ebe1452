// One session's life cycle, and the queue of its latents from their arrival until the client has
// taken their frames. It knows nothing of gRPC, threads or devices: the scheduler drives it under
// its lock.
//
//   kOpening --Opened--> kDecoding --Park--> kParked
//                            ^                  |
//                            +-------Wake-------+
//
// Any state goes to kEnded by Fail, and the last two also when input is closed and all output is
// taken. A parked session has no state on the device, only the latents that rebuild it.
#ifndef VAESTREAM_SERVER_SCHEDULING_SESSION_QUEUE_H_
#define VAESTREAM_SERVER_SCHEDULING_SESSION_QUEUE_H_

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "decoder/runtime/decoder.h"
#include "decoder/runtime/latents.h"
#include "decoder/runtime/step_buffers.h"

namespace vaestream {

struct ChunkReceipt {
  int64_t first_latent = 0;
  int latents = 0;
  absl::Duration queued;
  double decode_ms = 0;
};

// What one step, or one reset, gives the client.
struct Output {
  StepResult step;
  std::optional<ChunkReceipt> receipt;  // On a chunk's last latent.
  bool reset = false;
};

class SessionQueue {
 public:
  enum class State : uint8_t { kOpening, kDecoding, kParked, kEnded };

  // Where the decoder stands in the clip, in steps. Those before `first_wanted` only rebuild state.
  struct Position {
    int64_t next = 0;
    int64_t first_wanted = 0;
    int64_t first_wanted_frame = 0;  // As the client opened the clip. It may lie within a step.
  };

  enum class Kind : uint8_t {
    kReset,
    kReplay,   // Latents that only rebuild state, about one step's work at most.
    kPartial,  // A step at the start or the end of a clip, which is cheaper than the rest.
    kStep,
  };

  // What Start would give.
  struct Preview {
    Kind kind = Kind::kReset;
    int latents = 0;
    double steps = 0;  // Its work, where a latent that runs every layer is 1.
    absl::Time arrived;
    int position = 0;         // How many latents of its chunk give frames before it.
    bool rebuilding = false;  // It follows a kReplay on the way to a wanted frame.
  };

  struct Task {
    Kind kind = Kind::kReset;
    std::vector<std::shared_ptr<const PackedLatent>> latents;
    int buffers = 0;
  };

  // `schedule` must outlive the session.
  SessionQueue(const Schedule& schedule, const SessionOptions& options);

  State state() const { return state_; }
  Position position() const { return position_; }
  // How the session ended, or will end once its output is taken.
  const absl::Status& status() const { return status_; }

  void Opened();
  // Ends at once. Output that has not been taken is dropped.
  void Fail(absl::Status status);

  // Input. What is pushed after CloseInput is ignored, as is a second CloseInput.
  bool WantsInput() const;
  bool input_closed() const { return input_closed_; }
  void PushChunk(int64_t first_latent, std::vector<PackedLatent> latents, absl::Time now);
  // These two end the clip, and so first queue the steps that flush its last frames.
  void PushReset(absl::Time now);
  void FinishInput(absl::Time now);
  // Ends the input but not the clip, so frames that lag are never made.
  void CloseInput(absl::Status status);

  // Decoding. Tasks complete in the order in which they start.
  bool CanStart() const;
  Preview Next() const;
  Task Start(absl::Time now);
  // An error ends the session after the output of earlier tasks.
  void Complete(const absl::StatusOr<StepResult>& result);

  // Parking, which needs every started task to have completed.
  void Park();
  // Whether it is parked with work queued, and all earlier output is taken.
  bool WantsWake() const;
  // Queues the latents that rebuild the state ahead of that work, and returns the position at
  // which a fresh decoder state must begin.
  Position Wake();

  // Output, in order. Its frames stay valid, and hold one of the session's buffers, until Pop.
  std::optional<Output> Front() const;
  void Pop();

 private:
  struct Entry {
    std::shared_ptr<const PackedLatent> latent;  // Empty for a step of the flush.
    absl::Time arrived;
    int position = 0;
    bool begins_chunk = false;
    bool holds_buffers = false;
    absl::Duration queued;
    Output output;
  };

  // The most steps that a rebuild needs.
  int64_t replay_depth() const { return std::ssize(schedule_.replay_work()) - 1; }
  int64_t unwanted() const { return position_.first_wanted - position_.next; }
  void PushFlush(absl::Time now);
  void EndIfFinished();

  const Schedule& schedule_;
  State state_ = State::kOpening;
  absl::Status status_;
  bool input_closed_ = false;
  // The first `completed_` await the client, those up to `started_` are on the device, and the
  // rest are queued.
  std::deque<Entry> entries_;
  size_t completed_ = 0;
  size_t started_ = 0;
  std::deque<int> running_;  // How many entries each task on the device has.
  int buffers_held_ = 0;
  int next_buffers_ = 0;
  Position position_;  // Of the first queued entry.
  // Of the clip that is being pushed: its latents so far, and its first wanted latent and step.
  struct Pushed {
    int64_t length = 0;
    int64_t first_wanted_latent = 0;
    int64_t first_wanted_step = 0;
  } pushed_;
  bool replayed_last_ = false;
  std::deque<std::shared_ptr<const PackedLatent>> tail_;  // Of the last steps that started.
  ChunkReceipt totals_;                                   // Of the chunk that is completing.
};

}  // namespace vaestream

#endif  // VAESTREAM_SERVER_SCHEDULING_SESSION_QUEUE_H_
