// What a ResumingSession needs to continue elsewhere: the acknowledged chunks that undelivered
// frames still depend on (the tail), then everything unacknowledged. Not thread-safe.
//
// The tail is measured back from the next frame to deliver, not from the last acknowledgement, so
// it also holds the latents whose frames lag.
#ifndef VAESTREAM_CLIENT_INTERNAL_JOURNAL_H_
#define VAESTREAM_CLIENT_INTERNAL_JOURNAL_H_

#include <algorithm>
#include <cstdint>
#include <deque>
#include <memory>
#include <string>
#include <utility>

#include "client/internal/frame_index.h"
#include "vaestream/v1/decoder.pb.h"

namespace vaestream::client::internal {

class Journal {
 public:
  // A chunk, kept whole so that a replay meets the limits that it met, or a Reset if `latents` is
  // 0.
  struct Entry {
    uint32_t latents = 0;
    v1::DataType dtype{};
    v1::Layout layout{};
    std::string data;
  };

  Journal(const v1::Open& open, const v1::Model& model)
      : stride_(std::max(model.temporal_stride(), 1U)),
        history_(model.history_latents()),
        first_latent_(open.first_latent()),
        next_frame_(FirstFrameOf(open.first_wanted_latent(), stride_)) {}

  // From now on, keeps a tail that is deep enough for a replica that serves `model` too.
  void Deepen(const v1::Model& model) {
    history_ = std::max<uint64_t>(history_, model.history_latents());
  }

  size_t unacknowledged() const { return entries_.size() - tail_; }
  size_t unacknowledged_bytes() const { return unacknowledged_bytes_; }
  bool has_unsent() const { return sent_ < entries_.size(); }
  bool caught_up() const { return answered_ == entries_.size(); }
  uint64_t next_frame() const { return next_frame_; }

  // Whether the caller has every frame and acknowledgement.
  bool settled() const { return unacknowledged() == 0 && TailIsDelivered(); }

  void Append(Entry entry) {
    unacknowledged_bytes_ += entry.data.size();
    entries_.push_back(std::make_shared<const Entry>(std::move(entry)));
  }

  // Shared, since its acknowledgement may drop it before the write has returned.
  std::shared_ptr<const Entry> TakeUnsent() { return entries_[sent_++]; }

  void CountFrame() { ++next_frame_; }

  // Records the stream's next acknowledgement. False if an earlier stream gave it already.
  bool Acknowledge() {
    if (++answered_ <= tail_) return false;
    const Entry& entry = *entries_[tail_++];
    unacknowledged_bytes_ -= entry.data.size();
    if (entry.latents == 0) {
      while (tail_ > 0) DropFront();
      first_latent_ = next_frame_ = 0;
    }
    while (tail_ > 0 && first_latent_ + entries_.front()->latents + history_ <= WantedLatent()) {
      DropFront();
    }
    return true;
  }

  // Acknowledges a Reset that is next in turn, if the clip that it ends has nothing more to give
  // and so needs no replay. Call Rewind afterwards.
  bool SkipReset() {
    if (unacknowledged() == 0 || entries_[tail_]->latents != 0 || !TailIsDelivered()) return false;
    answered_ = tail_;
    sent_ = tail_ + 1;
    return Acknowledge();
  }

  // Starts over for a new stream, and says in `open` where that begins.
  void Rewind(v1::Open& open) {
    sent_ = answered_ = 0;
    open.set_first_latent(first_latent_);
    open.set_first_wanted_latent(WantedLatent());
  }

 private:
  uint64_t WantedLatent() const { return LatentOf(next_frame_, stride_); }

  // Whether the caller has all the frames of the acknowledged latents. If frames lag, it takes a
  // flush to make this true.
  bool TailIsDelivered() const {
    uint64_t end = first_latent_;
    for (size_t i = 0; i < tail_; ++i) end += entries_[i]->latents;
    return next_frame_ >= FirstFrameOf(end, stride_);
  }

  void DropFront() {
    first_latent_ += entries_.front()->latents;
    entries_.pop_front();
    --tail_;
    --sent_;
    --answered_;
  }

  const uint64_t stride_;
  uint64_t history_;
  std::deque<std::shared_ptr<const Entry>> entries_;
  uint64_t first_latent_;  // Of the first entry.
  uint64_t next_frame_;    // To deliver, in the first entry's clip.
  size_t unacknowledged_bytes_ = 0;
  // Counts of entries from the front.
  size_t tail_ = 0;      // Acknowledged by any stream.
  size_t sent_ = 0;      // Given to this stream.
  size_t answered_ = 0;  // Acknowledged by this stream.
};

}  // namespace vaestream::client::internal

#endif  // VAESTREAM_CLIENT_INTERNAL_JOURNAL_H_
