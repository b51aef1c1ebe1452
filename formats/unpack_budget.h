#ifndef VAESTREAM_FORMATS_UNPACK_BUDGET_H_
#define VAESTREAM_FORMATS_UNPACK_BUDGET_H_

#include <cstdint>

#include "absl/status/status.h"
#include "absl/strings/str_format.h"

namespace vaestream {

// Bounds the memory that reading a file may take. Deflated entries, expanded views and shared
// containers can all make much of a small file.
class UnpackBudget {
 public:
  explicit UnpackBudget(uint64_t file_bytes) : file_bytes_(file_bytes) {}

  absl::Status Spend(uint64_t bytes) {
    const uint64_t limit = (uint64_t{64} << 20) + 8 * file_bytes_;
    if (bytes <= limit - spent_) {
      spent_ += bytes;
      return absl::OkStatus();
    }
    return absl::InvalidArgumentError(absl::StrFormat(
        "the file unpacks to more than %d bytes, the limit for one of %d; save tensors that are "
        "contiguous(), and do not compress the file",
        limit, file_bytes_));
  }

 private:
  const uint64_t file_bytes_;
  uint64_t spent_ = 0;
};

}  // namespace vaestream

#endif  // VAESTREAM_FORMATS_UNPACK_BUDGET_H_
