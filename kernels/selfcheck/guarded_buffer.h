#ifndef VAESTREAM_KERNELS_SELFCHECK_GUARDED_BUFFER_H_
#define VAESTREAM_KERNELS_SELFCHECK_GUARDED_BUFFER_H_

#include <span>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/device/device.h"

namespace vaestream {

// Device memory for checking kernels. It starts full of NaN, in any float type, and has a margin
// of the same on each side: a stray read spoils the result, and a stray write is found.
class GuardedBuffer {
 public:
  static absl::StatusOr<GuardedBuffer> Create(Device& device, size_t bytes);

  std::byte* data() const { return buffer_.get() + kMargin; }

  // Fills the buffer with copies of `pattern`.
  absl::Status Tile(std::span<const std::byte> pattern);
  absl::StatusOr<std::vector<std::byte>> Read(int64_t offset, size_t bytes) const;
  // DATA_LOSS if a margin was written.
  absl::Status CheckMargins() const;

 private:
  static constexpr int64_t kMargin = 4096;

  GuardedBuffer(Device& device, Buffer buffer, size_t bytes)
      : device_(&device), buffer_(std::move(buffer)), bytes_(bytes) {}

  Device* device_;
  Buffer buffer_;
  size_t bytes_;
};

}  // namespace vaestream

#endif  // VAESTREAM_KERNELS_SELFCHECK_GUARDED_BUFFER_H_
