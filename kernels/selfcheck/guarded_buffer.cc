#include "kernels/selfcheck/guarded_buffer.h"

#include <algorithm>

#include "absl/status/status_macros.h"

namespace vaestream {
namespace {

constexpr uint8_t kPoison = 0xff;

}  // namespace

absl::StatusOr<GuardedBuffer> GuardedBuffer::Create(Device& device, size_t bytes) {
  ASSIGN_OR_RETURN(Buffer buffer, device.Allocate(bytes + 2 * kMargin));
  RETURN_IF_ERROR(device.Fill(buffer.get(), kPoison, bytes + 2 * kMargin));
  return GuardedBuffer(device, std::move(buffer), bytes);
}

absl::Status GuardedBuffer::Tile(std::span<const std::byte> pattern) {
  size_t filled = std::min(pattern.size(), bytes_);
  RETURN_IF_ERROR(device_->Copy(Queue::kCompute, data(), pattern.data(), filled));
  for (; filled < bytes_; filled *= 2) {
    RETURN_IF_ERROR(
        device_->Copy(Queue::kCompute, data() + filled, data(), std::min(filled, bytes_ - filled)));
  }
  return device_->Synchronize();
}

absl::StatusOr<std::vector<std::byte>> GuardedBuffer::Read(int64_t offset, size_t bytes) const {
  std::vector<std::byte> host(bytes);
  RETURN_IF_ERROR(device_->Copy(Queue::kCompute, host.data(), data() + offset, bytes));
  RETURN_IF_ERROR(device_->Synchronize());
  return host;
}

absl::Status GuardedBuffer::CheckMargins() const {
  for (const int64_t offset : {-kMargin, static_cast<int64_t>(bytes_)}) {
    ASSIGN_OR_RETURN(const std::vector<std::byte> margin, Read(offset, kMargin));
    if (std::ranges::count(margin, std::byte{kPoison}) != kMargin) {
      return absl::DataLossError(offset < 0 ? "it wrote before a buffer"
                                            : "it wrote past a buffer");
    }
  }
  return absl::OkStatus();
}

}  // namespace vaestream
