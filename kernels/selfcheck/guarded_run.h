// The device's side of an OpCase: one kernel, with every page in a guarded buffer.
#ifndef VAESTREAM_KERNELS_SELFCHECK_GUARDED_RUN_H_
#define VAESTREAM_KERNELS_SELFCHECK_GUARDED_RUN_H_

#include <map>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/selfcheck/guarded_buffer.h"
#include "kernels/selfcheck/seeded_case.h"
#include "kernels/sets/operator.h"

namespace vaestream {

class GuardedRun {
 public:
  GuardedRun(OperatorSet& set, const OpCase& test) : set_(set), test_(test) {}

  absl::Status Prepare(Operator& op, std::optional<int> kernel, std::span<const SeededJob> seeded);
  absl::Status Run(Timeline* timeline) { return bound_->Run(jobs_, {workspace_, timeline}); }

  const Job& job(int index) const { return jobs_[index]; }
  // Of a buffer that a job names.
  absl::StatusOr<std::vector<std::byte>> Read(const void* buffer, int64_t offset,
                                              size_t bytes) const {
    return buffers_.at(buffer).Read(offset, bytes);
  }
  // DATA_LOSS if anything was written outside the buffers.
  absl::Status CheckMargins() const;

 private:
  absl::StatusOr<std::byte*> NewBuffer(size_t bytes);
  absl::StatusOr<Pages> BlankPages(int count, size_t bytes);
  absl::StatusOr<Pages> FilledPages(std::span<const SeededJob::PageStart> starts, size_t bytes);
  absl::StatusOr<Pages> InputPages(const SeededJob& seeded, int part);
  absl::Status FillBands(const SeededJob& seeded, int part, int index, std::byte* page);
  absl::StatusOr<Job> MakeJob(const SeededJob& seeded);

  OperatorSet& set_;
  const OpCase& test_;
  std::unique_ptr<BoundOperator> bound_;
  std::map<const void*, GuardedBuffer> buffers_;
  std::byte* workspace_ = nullptr;
  std::vector<Job> jobs_;
};

}  // namespace vaestream

#endif  // VAESTREAM_KERNELS_SELFCHECK_GUARDED_RUN_H_
