#include "kernels/device/timeline.h"

#include <algorithm>
#include <utility>

#include "absl/log/check.h"
#include "absl/status/status_macros.h"

namespace vaestream {

absl::Status Timeline::StartRound() {
  rounds_.emplace_back();
  return Record();
}

absl::Status Timeline::Mark(std::string_view kernel, double flops, double bytes) {
  if (rounds_.size() == 1) rows_.push_back({section_, std::string(kernel), flops, bytes});
  return Record();
}

absl::Status Timeline::Record() {
  ASSIGN_OR_RETURN(rounds_.back().emplace_back(), device_.NewEvent());
  return rounds_.back().back()->Record(Queue::kCompute);
}

absl::StatusOr<std::vector<Timeline::Row>> Timeline::Finish() {
  RETURN_IF_ERROR(device_.Synchronize());
  for (size_t row = 0; row < rows_.size(); ++row) {
    std::vector<double> times;
    for (const auto& events : rounds_) {
      CHECK_EQ(events.size(), rows_.size() + 1);
      ASSIGN_OR_RETURN(times.emplace_back(), events[row + 1]->MsSince(*events[row]));
    }
    std::ranges::sort(times);
    rows_[row].ms = times[times.size() / 2];
  }
  rounds_.clear();
  return std::exchange(rows_, {});
}

absl::StatusOr<double> MeasureCopyBandwidth(Device& device) {
  constexpr size_t kBytes = size_t{512} << 20;
  ASSIGN_OR_RETURN(const Buffer buffer, device.Allocate(2 * kBytes));
  RETURN_IF_ERROR(device.Fill(buffer.get(), 0x5a, 2 * kBytes));
  Timeline timeline(device);
  for (int round = 0; round < 9; ++round) {
    RETURN_IF_ERROR(timeline.StartRound());
    RETURN_IF_ERROR(device.Copy(Queue::kCompute, buffer.get() + kBytes, buffer.get(), kBytes));
    RETURN_IF_ERROR(timeline.Mark("copy", 0, 2.0 * kBytes));
  }
  ASSIGN_OR_RETURN(const std::vector<Timeline::Row> rows, timeline.Finish());
  return rows[0].bytes / rows[0].ms * 1e3;
}

}  // namespace vaestream
