#ifndef VAESTREAM_DECODER_GRAPH_ONE_LATENT_SCHEDULE_H_
#define VAESTREAM_DECODER_GRAPH_ONE_LATENT_SCHEDULE_H_

#include <cstdint>
#include <set>
#include <vector>

#include "decoder/graph/schedule.h"

namespace vaestream {

// The steps of a clip that is known to be one latent, such as a picture. They have the launches
// that Schedule gives, and so the same bytes, but a page goes back after its last use in this clip
// and is not kept as a cache. Kept pages are taken only for a tile that reads them. Thread-safe.
class OneLatentSchedule {
 public:
  // `schedule` must outlive it.
  explicit OneLatentSchedule(const Schedule& schedule);

  // Step 0 takes the latent, and any others flush.
  const Program& For(int64_t step) const { return programs_.at(step); }

  // As in Schedule.
  PageNeeds pages(Extent latent) const;
  const std::set<int>& launch_frames(int layer) const { return launch_frames_[layer]; }

 private:
  const Schedule& schedule_;
  std::vector<Program> programs_;
  std::vector<std::set<int>> launch_frames_;
};

}  // namespace vaestream

#endif  // VAESTREAM_DECODER_GRAPH_ONE_LATENT_SCHEDULE_H_
