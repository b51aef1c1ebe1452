#ifndef VAESTREAM_DECODER_GRAPH_OPERAND_H_
#define VAESTREAM_DECODER_GRAPH_OPERAND_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "decoder/graph/clock.h"
#include "decoder/graph/layer.h"
#include "decoder/graph/program.h"

namespace vaestream {

// One input of a layer, traced through any views of time to the values that have its pages.
class Operand {
 public:
  // A run of the operand's frames that lie in one value, at their own index plus `shift`.
  struct Segment {
    NodeId value = 0;
    Range frames;
    int64_t shift = 0;
  };

  Operand(const Graph& graph, const Layer& layer, int part);

  const std::vector<Segment>& segments() const { return segments_; }
  PageId Page(int64_t index) const;

  // The oldest frame that the layer's results from `frame` on can depend on, if the clip has at
  // least `least_length` latents.
  int64_t OldestFrame(int64_t frame, int64_t least_length) const;
  // The same for the pages that they read. Winograd's points have earlier frames mixed in.
  int64_t OldestPage(int64_t frame, int64_t least_length) const;

  // How many of `frames`, from `first` on, one launch can take: their windows must each begin one
  // page after the one before, which a window that shifts inward does not. Attention is exempt: the
  // order of its keys does not matter, so Reads can rotate such a window to make it seem to move.
  int SlidingFrames(int64_t first, int frames, int64_t length) const;
  // What a launch of those frames reads, in a clip of `length` latents.
  PageIds Reads(int64_t first, int frames, int64_t length) const;

 private:
  bool Stands(int64_t frame, int64_t length) const;

  ValueShape shape_;
  std::optional<ValueShape> unrepeated_;  // Set if frames past these repeat the last of them.
  Window window_;
  bool any_order_;
  Form form_;
  std::vector<Segment> segments_;
};

// How many pages hold the first `frames` of a value in `form`.
int64_t PagesBefore(Form form, int64_t frames);

}  // namespace vaestream

#endif  // VAESTREAM_DECODER_GRAPH_OPERAND_H_
