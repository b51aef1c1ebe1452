#include "kernels/sets/cpu/cpu_device.h"

#include <chrono>
#include <cstdlib>
#include <cstring>

#include "absl/strings/str_format.h"
#include "kernels/device/frames.h"
#include "kernels/device/host.h"

namespace vaestream {
namespace {

// Under RLIMIT_DATA, this much is left to the libraries that abort if an allocation fails.
constexpr size_t kSpareBytes = size_t{64} << 20;

class CpuEvent final : public Event {
 public:
  absl::Status Record(Queue /*queue*/) override {
    time_ = std::chrono::steady_clock::now();
    return absl::OkStatus();
  }
  absl::Status Gate(Queue /*queue*/) override { return absl::OkStatus(); }
  absl::Status Wait() override { return absl::OkStatus(); }
  absl::StatusOr<double> MsSince(const Event& earlier) const override {
    const auto elapsed = time_ - static_cast<const CpuEvent&>(earlier).time_;
    return std::chrono::duration<double, std::milli>(elapsed).count();
  }

 private:
  std::chrono::steady_clock::time_point time_;
};

class CpuDevice final : public Device {
 public:
  CpuDevice() { set_memory_limit(HostMemoryLimit() / 5 * 4); }

  std::string name() const override { return "the CPU"; }

  absl::Status Copy(Queue /*queue*/, void* to, const void* from, size_t bytes) override {
    std::memcpy(to, from, bytes);
    return absl::OkStatus();
  }

  absl::Status Fill(void* to, uint8_t value, size_t bytes) override {
    std::memset(to, value, bytes);
    return absl::OkStatus();
  }

  absl::Status ToYuv420p(const YuvArgs& args) override {
#pragma omp parallel for collapse(2)
    for (int frame = 0; frame < args.frames; ++frame) {
      for (int row = 0; row < args.height / 2; ++row) {
        for (int column = 0; column < args.width / 2; ++column) {
          ConvertYuvBlock(args, frame, row, column);
        }
      }
    }
    return absl::OkStatus();
  }

  absl::StatusOr<std::unique_ptr<Event>> NewEvent() override {
    return std::make_unique<CpuEvent>();
  }
  absl::Status Synchronize() override { return absl::OkStatus(); }

  size_t ResidentBytes() const override { return ResidentHostBytes(); }

 private:
  absl::StatusOr<void*> AllocateRaw(size_t bytes, Place /*place*/) override {
    const bool fits = bytes + kSpareBytes <= MappableHostBytes();
    void* data = fits ? std::aligned_alloc(kAddressAlignment, bytes) : nullptr;
    if (data != nullptr) return data;
    return absl::ResourceExhaustedError(
        absl::StrFormat("the host cannot allocate %.1f MiB", Mebibytes(bytes)));
  }

  void FreeRaw(void* data, size_t /*bytes*/, Place /*place*/) override { std::free(data); }
};

}  // namespace

std::shared_ptr<Device> OpenCpuDevice() { return std::make_shared<CpuDevice>(); }

}  // namespace vaestream
