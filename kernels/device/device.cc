#include "kernels/device/device.h"

#include <algorithm>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_format.h"
#include "kernels/device/frames.h"

namespace vaestream {

void BufferDeleter::operator()(std::byte* data) const {
  device->FreeRaw(data, bytes, place);
  if (place == Place::kDevice) device->allocated_bytes_ -= bytes;
}

absl::StatusOr<Buffer> Device::Allocate(size_t bytes, Place place) {
  bytes = RoundUp(std::max<size_t>(bytes, 1), kAddressAlignment);
  if (place == Place::kDevice && allocated_bytes_ + bytes > memory_limit_) {
    return absl::ResourceExhaustedError(
        absl::StrFormat("%s has no room for %.1f MiB more: %.1f of %.1f MiB are in use", name(),
                        Mebibytes(bytes), Mebibytes(allocated_bytes_), Mebibytes(memory_limit_)));
  }
  ASSIGN_OR_RETURN(void* data, AllocateRaw(bytes, place));
  if (place == Place::kDevice) allocated_bytes_ += bytes;
  ++allocations_;
  return Buffer(static_cast<std::byte*>(data), {this, place, bytes});
}

absl::StatusOr<Buffer> Device::Upload(std::span<const float> values, DType dtype) {
  std::vector<std::byte> bytes(values.size() * ByteSize(dtype));
  constexpr size_t kPiece = 1 << 16;
#pragma omp parallel for if (values.size() > kPiece)
  for (size_t first = 0; first < values.size(); first += kPiece) {
    FromFloats(values.subspan(first, std::min(kPiece, values.size() - first)), dtype,
               &bytes[first * ByteSize(dtype)]);
  }
  return Upload(bytes);
}

absl::StatusOr<Buffer> Device::Upload(std::span<const std::byte> bytes) {
  ASSIGN_OR_RETURN(Buffer buffer, Allocate(bytes.size()));
  if (bytes.empty()) return buffer;
  RETURN_IF_ERROR(Copy(Queue::kCompute, buffer.get(), bytes.data(), bytes.size()));
  RETURN_IF_ERROR(Synchronize());
  return buffer;
}

}  // namespace vaestream
