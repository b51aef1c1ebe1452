// Memory, queues and events of a CPU or GPU, without naming either.
#ifndef VAESTREAM_KERNELS_DEVICE_DEVICE_H_
#define VAESTREAM_KERNELS_DEVICE_DEVICE_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "formats/dtype.h"
#include "kernels/device/yuv.h"

namespace vaestream {

class Device;

// Work runs in order within a queue, and queues overlap. Operators run on kCompute.
enum class Queue : uint8_t { kUpload, kCompute, kDownload };

// kHost is host memory that the device can copy to and from without blocking.
enum class Place : uint8_t { kDevice, kHost };

struct BufferDeleter {
  Device* device = nullptr;
  Place place = Place::kDevice;
  size_t bytes = 0;
  void operator()(std::byte* data) const;
};

// Aligned to kAddressAlignment, and must not outlive its device. It may be dropped while kCompute
// still uses it, but not while another queue does.
using Buffer = std::unique_ptr<std::byte, BufferDeleter>;

// A point in a queue. Wait and MsSince may be called from any thread.
class Event {
 public:
  virtual ~Event() = default;

  virtual absl::Status Record(Queue queue) = 0;
  // Holds back what is later put on `queue` until the point is reached.
  virtual absl::Status Gate(Queue queue) = 0;
  // Blocks the caller until the point is reached.
  virtual absl::Status Wait() = 0;
  // Both points must have been reached.
  virtual absl::StatusOr<double> MsSince(const Event& earlier) const = 0;
};

// One thread at a time may allocate and queue work; the counters may be read from any. INTERNAL
// from any method means that the device is lost.
class Device {
 public:
  virtual ~Device() = default;

  virtual std::string name() const = 0;

  // RESOURCE_EXHAUSTED if the memory is not there, or would pass the limit.
  absl::StatusOr<Buffer> Allocate(size_t bytes, Place place = Place::kDevice);
  // A new buffer that holds `values` as `dtype`. Waits for the copy.
  absl::StatusOr<Buffer> Upload(std::span<const float> values, DType dtype);
  absl::StatusOr<Buffer> Upload(std::span<const std::byte> bytes);

  virtual absl::Status Copy(Queue queue, void* to, const void* from, size_t bytes) = 0;
  // These two run on kCompute.
  virtual absl::Status Fill(void* to, uint8_t value, size_t bytes) = 0;
  virtual absl::Status ToYuv420p(const YuvArgs& args) = 0;
  virtual absl::StatusOr<std::unique_ptr<Event>> NewEvent() = 0;
  // Waits for every queue.
  virtual absl::Status Synchronize() = 0;

  // Gives the driver back whatever freed memory the device keeps for reuse. May wait for its
  // queues.
  virtual void ReleaseFreed() {}

  // Memory in use as the driver or the operating system counts it, overheads included.
  virtual size_t ResidentBytes() const = 0;

  // Of live kDevice buffers.
  size_t allocated_bytes() const { return allocated_bytes_; }
  size_t memory_limit() const { return memory_limit_; }
  void set_memory_limit(size_t bytes) { memory_limit_ = bytes; }
  // How many buffers have ever been allocated.
  int64_t allocations() const { return allocations_; }

 protected:
  virtual absl::StatusOr<void*> AllocateRaw(size_t bytes, Place place) = 0;
  virtual void FreeRaw(void* data, size_t bytes, Place place) = 0;

 private:
  friend BufferDeleter;

  std::atomic<size_t> allocated_bytes_ = 0;
  std::atomic<size_t> memory_limit_ = SIZE_MAX;
  std::atomic<int64_t> allocations_ = 0;
};

inline double Mebibytes(size_t bytes) { return static_cast<double>(bytes) / (1 << 20); }

}  // namespace vaestream

#endif  // VAESTREAM_KERNELS_DEVICE_DEVICE_H_
