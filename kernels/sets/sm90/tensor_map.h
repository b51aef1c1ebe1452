#ifndef VAESTREAM_KERNELS_SETS_SM90_TENSOR_MAP_H_
#define VAESTREAM_KERNELS_SETS_SM90_TENSOR_MAP_H_

#include <cuda.h>

#include <cstdint>
#include <span>

#include "absl/status/statusor.h"
#include "kernels/sets/operator.h"

namespace vaestream::sm90 {

// Lets TMA read frames wherever their pages lie. The tensor is [page, y, x, channel],
// and its page axis steps by kAddressAlignment from the lowest page: so a page's handle is its
// distance from there, and one map serves every frame of every job of a launch.
class PagedTensor {
 public:
  // Covers one input of each of `jobs`.
  explicit PagedTensor(std::span<const Job> jobs, int input = 0);

  // A null page gets a handle outside the tensor, and so reads as zeros.
  int32_t Handle(const void* page) const;
  void Handles(const Pages& pages, std::span<int32_t> handles) const;

  // A box is `box` pixels of `box_bytes` each, which sets the swizzle: 64 or 128.
  absl::StatusOr<CUtensorMap> Encode(Extent extent, int channels, int channel_bytes, Extent box,
                                     int box_bytes) const;

 private:
  const std::byte* lowest_ = nullptr;
  const std::byte* highest_ = nullptr;
};

}  // namespace vaestream::sm90

#endif  // VAESTREAM_KERNELS_SETS_SM90_TENSOR_MAP_H_
