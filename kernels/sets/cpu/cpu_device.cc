#include "kernels/sets/cpu/cpu_device.h"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <fstream>

#include "absl/strings/str_format.h"
#include "kernels/device/frames.h"

namespace vaestream {
namespace {

size_t MachineMemory() {
  size_t bytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  for (const char* path :
       {"/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"}) {
    if (size_t limit = 0; std::ifstream(path) >> limit) bytes = std::min(bytes, limit);
  }
  return bytes;
}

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
  CpuDevice() { set_memory_limit(MachineMemory() / 5 * 4); }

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

  size_t ResidentBytes() const override {
    size_t mapped = 0;
    size_t resident = 0;
    std::ifstream("/proc/self/statm") >> mapped >> resident;
    return resident * sysconf(_SC_PAGESIZE);
  }

 private:
  absl::StatusOr<void*> AllocateRaw(size_t bytes, Place /*place*/) override {
    void* data = std::aligned_alloc(kAddressAlignment, bytes);
    if (data != nullptr) return data;
    return absl::ResourceExhaustedError(
        absl::StrFormat("the host cannot allocate %.1f MiB", Mebibytes(bytes)));
  }

  void FreeRaw(void* data, size_t /*bytes*/, Place /*place*/) override { std::free(data); }
};

}  // namespace

std::shared_ptr<Device> OpenCpuDevice() { return std::make_shared<CpuDevice>(); }

}  // namespace vaestream
