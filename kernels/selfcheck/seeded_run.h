// One operator with seeded weights and frames, in guarded buffers, ready to run.
#ifndef VAESTREAM_KERNELS_SELFCHECK_SEEDED_RUN_H_
#define VAESTREAM_KERNELS_SELFCHECK_SEEDED_RUN_H_

#include <map>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/ops/reference.h"
#include "kernels/selfcheck/guarded_buffer.h"
#include "kernels/selfcheck/test_bed.h"

namespace vaestream {

class SeededRun {
 public:
  // One period of a frame's pixels, or nothing for an absent frame.
  using Pattern = std::vector<float>;

  // A job, and the plain values that its pages held before the run.
  struct SeededJob {
    Job job;
    std::vector<Pattern> input;  // From the oldest frame that the taps reach.
    std::vector<Pattern> residual;
    std::vector<Pattern> kept;
  };

  static PixelReader Reader(const std::vector<Pattern>& frames, Extent extent, int channels);

  SeededRun(OperatorSet& set, const OpCase& test);

  absl::Status Prepare();
  absl::Status Run(Timeline* timeline) { return bound_->Run(jobs_, {workspace_, timeline}); }

  const OpWeights& weights() const { return weights_; }
  const std::vector<SeededJob>& jobs() const { return seeded_; }
  const std::map<const void*, GuardedBuffer>& buffers() const { return buffers_; }

 private:
  absl::StatusOr<std::byte*> NewBuffer(size_t bytes);
  Pattern NewPattern(Extent extent, int channels);
  // Rounds `pattern` to what the page holds.
  absl::StatusOr<std::byte*> NewPage(Extent extent, int channels, Pattern& pattern,
                                     Form form = Form::kPlain);
  absl::Status FillInput(SeededJob& seeded);
  absl::Status FillOutput(SeededJob& seeded);

  OperatorSet& set_;
  const OpCase& test_;
  const OpSpec& spec_;
  const OpWeights weights_;
  std::unique_ptr<Operator> operator_;
  std::unique_ptr<BoundOperator> bound_;
  std::map<const void*, GuardedBuffer> buffers_;
  std::byte* workspace_ = nullptr;
  std::vector<SeededJob> seeded_;
  std::vector<Job> jobs_;
  uint64_t next_seed_ = 10;
};

}  // namespace vaestream

#endif  // VAESTREAM_KERNELS_SELFCHECK_SEEDED_RUN_H_
