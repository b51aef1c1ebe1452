// The only code that knows time: what each step launches, which pages live, and what a replay can
// leave out. It is pure, and touches no device. docs/architecture.md explains it.
#ifndef VAESTREAM_DECODER_GRAPH_SCHEDULE_H_
#define VAESTREAM_DECODER_GRAPH_SCHEDULE_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "decoder/graph/clock.h"
#include "decoder/graph/layer.h"
#include "decoder/graph/operand.h"
#include "decoder/graph/program.h"

namespace vaestream {

// How many pages of each size in bytes.
using PageCounts = std::map<size_t, int>;

// As the device counts them, with each page aligned.
size_t TotalBytes(const PageCounts& counts);

struct PageNeeds {
  PageCounts cache;    // The most that a session holds between steps.
  PageCounts working;  // The most that it holds besides, within a step.
};

// What must run for the frames from some frame on to have the bytes of an unbroken clip. Whatever
// the pages hold at first, and whatever the layers that are left out would have written, reaches
// only earlier frames.
struct Rebuild {
  int64_t first_latent = 0;
  std::vector<int64_t> first_steps;  // By layer.
};

// Thread-safe.
class Schedule {
 public:
  // `layers` are the lowering of the clock's graph, and frames are stored as `dtype`.
  Schedule(Clock clock, std::vector<Layer> layers, DType dtype);

  const Clock& clock() const { return clock_; }
  const Graph& graph() const { return clock_.graph(); }
  const std::vector<Layer>& layers() const { return layers_; }

  Program For(Position position) const;
  // The pages that a session holds before that step.
  std::vector<PageId> HeldBefore(Position position) const;
  size_t PageBytes(PageId page, Extent latent) const;

  // These hold for every step of a clip of any length.
  PageNeeds pages(Extent latent) const;
  const std::set<int>& launch_frames(int layer) const { return launch_frames_[layer]; }
  int most_frames() const { return most_frames_; }  // Finished ones.

  Rebuild RebuildFor(int64_t first_frame) const;
  // How many earlier latents, and how many later ones, reach a latent's frames.
  int history() const { return history_; }
  int lookahead() const { return clock_.lookahead(); }
  // The history in exact arithmetic, and with the forms whose rounding reaches furthest. These
  // depend on the graph alone, so all replicas of a model agree on them.
  int least_history() const { return least_history_; }
  int most_history() const { return most_history_; }
  // Element d is the share of a whole step's arithmetic that a replayed step takes, if the first
  // one whose frames are wanted comes d after it. No step before the last element's is needed.
  const std::vector<double>& replay_work() const { return replay_work_; }

 private:
  class Writer;
  struct Reader {
    int layer = 0;
    int input = 0;
  };

  // Pages of one kind have one size, whatever the latent's, and so can stand in for each other.
  struct PageKind {
    size_t cell_bytes = 0;      // For a latent of one cell, before any bands.
    Form bands = Form::kPlain;  // Or a form that has them.
    auto operator<=>(const PageKind&) const = default;
  };
  using KindCounts = std::map<PageKind, int>;

  PageKind KindOf(NodeId value, Form form) const;
  PageKind KindOf(PageId page) const;
  size_t PageBytes(PageKind kind, Extent latent) const;
  void MeasureStep(Position position);
  void MeasureSteps();
  void MeasureReach();
  // As if each layer read its first input in a form with that many RoundingFrames.
  Rebuild RebuildFor(int64_t first_frame, const std::vector<int>& tiles) const;
  int HistoryWith(const std::vector<int>& tiles) const;

  Clock clock_;
  std::vector<Layer> layers_;
  DType dtype_;
  std::vector<std::vector<Operand>> operands_;  // By layer.
  std::vector<std::vector<NodeId>> outputs_;    // By layer, without finished pixels.
  std::vector<std::vector<Reader>> readers_;    // By value.
  std::vector<Form> forms_;                     // By value.
  std::vector<Form> scratch_forms_;             // By value.
  std::vector<int> tiles_;                      // By layer.

  // The scale and the channels of each value of a kind in bands. Their padding differs a little.
  std::map<PageKind, std::set<std::pair<int, int>>> banded_shapes_;
  KindCounts cache_pages_;
  KindCounts peak_pages_;
  std::vector<std::set<int>> launch_frames_;
  int most_frames_ = 0;
  int history_ = 0;
  int least_history_ = 0;
  int most_history_ = 0;
  std::vector<double> replay_work_;
};

}  // namespace vaestream

#endif  // VAESTREAM_DECODER_GRAPH_SCHEDULE_H_
