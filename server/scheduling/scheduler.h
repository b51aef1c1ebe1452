// Shares one device among the sessions of its decoders. Free of gRPC, so that it can be tested
// alone. It carries out what admission.h and turns.h decide.
//
// One thread owns the decoders: it opens, parks, wakes and closes sessions (residency.cc) and
// queues their steps (scheduler.cc). A second waits for steps to finish. So the device always has
// its next step while frames are downloaded and sent.
#ifndef VAESTREAM_SERVER_SCHEDULING_SCHEDULER_H_
#define VAESTREAM_SERVER_SCHEDULING_SCHEDULER_H_

#include <deque>
#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "decoder/runtime/decoder.h"
#include "server/scheduling/admission.h"
#include "server/scheduling/session.h"
#include "server/scheduling/step_costs.h"
#include "server/scheduling/turns.h"

namespace vaestream {

class Scheduler {
 private:
  struct Member;

 public:
  struct Request {
    int model = 0;  // An index into the decoders.
    SessionOptions options;
    double frames_per_second = 0;  // To reserve, if any.
    std::string id;                // For logs.
  };

  struct Stats {
    // Sessions by state. Those that are waking wait for memory.
    int opening = 0, active = 0, idle = 0, parked = 0, waking = 0;
    double reserved_compute = 0;  // A share of the device's time.
    int64_t parks = 0, wakes = 0;
  };

  // What a session's stream should do next.
  struct View {
    bool opened = false;
    bool draining = false;
    bool wants_input = false;
    std::optional<Output> output;
    std::optional<absl::Status> end;
  };

  // A stream's hold on its session; see Session for the methods. Dropping it cancels the session
  // and frees its memory. Thread-safe, and must not outlive the scheduler.
  class Handle {
   public:
    Handle(Scheduler& scheduler, Member& member) : scheduler_(scheduler), member_(member) {}
    Handle(const Handle&) = delete;
    Handle& operator=(const Handle&) = delete;
    ~Handle();

    View Look() const;
    void PushChunk(int64_t first_latent, std::vector<PackedLatent> latents);
    void PushReset();
    void CloseInput(absl::Status status);
    void Pop();

   private:
    void Touch();

    Scheduler& scheduler_;
    Member& member_;
  };

  // The decoders share one backend and have no sessions; `costs` covers each of them.
  // `on_fatal` is called once, under the lock, if the device is lost. Every session then fails.
  Scheduler(std::vector<Decoder*> decoders, const Limits& limits, StepCosts costs,
            std::function<void(const absl::Status&)> on_fatal);
  Scheduler(const Scheduler&) = delete;
  Scheduler& operator=(const Scheduler&) = delete;
  ~Scheduler();

  // Does not block: the outcome shows in the View. `on_change` is called whenever the View may have
  // changed by itself. It runs under the scheduler's lock, so it must only hand the news on.
  std::unique_ptr<Handle> Open(Request request, std::function<void()> on_change);

  // Refuses new sessions, and ends the others with UNAVAILABLE once their queued work is done.
  void Drain();

  Stats stats() const;

 private:
  struct Member {
    Request request;
    std::function<void()> on_change;  // Empty once the handle is dropped.
    Session session;
    Turns::Account account;
    absl::Time last_active;
    bool opened = false;
    bool draining = false;
    bool warm = false;  // It has finished a whole step.
    int pending = 0;    // Work that is outside the lock and points here.

    // The decoder's thread alone changes these.
    std::unique_ptr<Decoder::Session> state;  // Null while parked.
    std::vector<Buffer> untaken_frames;       // Of a session that was parked with output.
    Footprint footprint;
    int64_t steps = 0;      // Since `state` was made.
    bool yielding = false;  // It starts nothing more, so that it can be parked.

    void Notify() const {
      if (on_change) on_change();
    }
    bool Abandoned() const { return !on_change && pending == 0; }
    bool In(Session::State expected) const { return session.state() == expected; }
    bool Busy() const { return pending > 0 || session.CanStart(); }
    Workload workload() const { return {request.model, request.options.latent}; }
    Tenant AsTenant() const;
  };

  struct Started {
    Member* member;
    Session::Task task;
  };
  struct Batch {
    std::vector<Started> tasks;
    bool due = false;
  };

  Decoder& DecoderOf(const Member& member) const { return *decoders_[member.request.model]; }
  Extent FrameOf(const Member& member) const;
  void DecodeLoop();
  void CompleteLoop();

  // All the rest need the lock. Those that use a decoder release it meanwhile, and those that
  // return bool say whether they did anything.
  absl::Status Admit(const Member& newcomer) const ABSL_SHARED_LOCKS_REQUIRED(mutex_);
  double ReservedCompute() const ABSL_SHARED_LOCKS_REQUIRED(mutex_);
  // `bidders` is indexed by the bids' ids.
  std::vector<Turns::Bid> RankBids(std::vector<Member*>& bidders, absl::Time now)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Batch TakeBatch() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool RunBatch() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void LoseDevice(const absl::Status& status) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  // In residency.cc.
  struct Census;
  Census TakeCensus(const Member& besides) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  size_t Capacity() const;
  bool TendMemory() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool CloseOne() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool RetireOneIdle() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool WakeOne() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool OpenOne() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status AdmitAndHouse(Member& member) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Gives `member` a state, parking others as needed.
  absl::Status House(Member& member) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // `heir`, if any, takes over the state where it suits.
  void Park(Member& member, Member* heir) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const std::vector<Decoder*> decoders_;
  const Limits limits_;
  const size_t weights_bytes_;

  mutable absl::Mutex mutex_;
  std::function<void(const absl::Status&)> on_fatal_ ABSL_GUARDED_BY(mutex_);
  StepCosts costs_ ABSL_GUARDED_BY(mutex_);
  Turns turns_ ABSL_GUARDED_BY(mutex_);
  std::list<Member> members_ ABSL_GUARDED_BY(mutex_);   // Oldest first.
  std::deque<Member*> wakers_ ABSL_GUARDED_BY(mutex_);  // In the order in which they get memory.
  std::deque<Batch> in_flight_ ABSL_GUARDED_BY(mutex_);
  absl::Status refusal_ ABSL_GUARDED_BY(mutex_);
  int64_t parks_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t wakes_ ABSL_GUARDED_BY(mutex_) = 0;
  bool changed_ ABSL_GUARDED_BY(mutex_) = false;  // The decoder's thread should look again.
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;

  std::thread decode_thread_;
  std::thread complete_thread_;
};

}  // namespace vaestream

#endif  // VAESTREAM_SERVER_SCHEDULING_SCHEDULER_H_
