#ifndef VAESTREAM_KERNELS_SETS_BOUND_PASS_H_
#define VAESTREAM_KERNELS_SETS_BOUND_PASS_H_

#include <functional>
#include <span>
#include <string_view>
#include <utility>

#include "absl/status/status_macros.h"
#include "kernels/sets/operator.h"

namespace vaestream {

// Launches once for each job, and marks them all as one kernel that costs so much for each.
class BoundPass final : public BoundOperator {
 public:
  BoundPass(std::string_view name, size_t bytes, std::function<absl::Status(const Job&)> launch,
            double flops = 0)
      : name_(name), bytes_(bytes), flops_(flops), launch_(std::move(launch)) {}

  absl::Status Run(std::span<const Job> jobs, const RunContext& context) override {
    for (const Job& job : jobs) RETURN_IF_ERROR(launch_(job));
    const auto count = static_cast<double>(jobs.size());
    return context.Mark(name_, count * flops_, count * static_cast<double>(bytes_));
  }

 private:
  const std::string_view name_;
  const size_t bytes_;
  const double flops_;
  const std::function<absl::Status(const Job&)> launch_;
};

}  // namespace vaestream

#endif  // VAESTREAM_KERNELS_SETS_BOUND_PASS_H_
