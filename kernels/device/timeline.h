#ifndef VAESTREAM_KERNELS_DEVICE_TIMELINE_H_
#define VAESTREAM_KERNELS_DEVICE_TIMELINE_H_

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/device/device.h"

namespace vaestream {

// Times the kernels of a sequence that is run many times, by an event after each.
class Timeline {
 public:
  struct Row {
    std::string section;
    std::string kernel;
    double flops = 0;
    double bytes = 0;  // That it must read and write.
    double ms = 0;     // The median over the rounds.
  };

  explicit Timeline(Device& device) : device_(device) {}

  // Begins a round. Every round must mark the same kernels.
  absl::Status StartRound();
  // Labels the marks that follow.
  void SetSection(std::string_view section) { section_ = section; }
  // Ends the kernel that began at the previous mark.
  absl::Status Mark(std::string_view kernel, double flops, double bytes);
  // Waits for the device.
  absl::StatusOr<std::vector<Row>> Finish();

 private:
  absl::Status Record();

  Device& device_;
  std::string section_;
  std::vector<Row> rows_;
  std::vector<std::vector<std::unique_ptr<Event>>> rounds_;
};

// Bytes read and written each second by a large copy: the ceiling for memory-bound kernels.
absl::StatusOr<double> MeasureCopyBandwidth(Device& device);

}  // namespace vaestream

#endif  // VAESTREAM_KERNELS_DEVICE_TIMELINE_H_
