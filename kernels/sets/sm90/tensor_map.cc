#include "kernels/sets/sm90/tensor_map.h"

#include <cuda_runtime_api.h>

#include <algorithm>
#include <functional>

#include "absl/strings/str_cat.h"

namespace vaestream::sm90 {
namespace {

// Through the runtime, so that the binary does not link the driver.
decltype(&cuTensorMapEncodeTiled) FindEncoder() {
  void* function = nullptr;
  cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000, cudaEnableDefault);
  return reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(function);
}

}  // namespace

PagedTensor::PagedTensor(std::span<const Job> jobs, int input) {
  for (const Job& job : jobs) {
    for (const void* frame : job.inputs[input]) {
      if (frame == nullptr) continue;
      const auto* page = static_cast<const std::byte*>(frame);
      lowest_ = lowest_ == nullptr ? page : std::min(lowest_, page, std::less());
      highest_ = std::max(highest_, page, std::less());
    }
  }
}

int32_t PagedTensor::Handle(const void* page) const {
  if (page == nullptr) return -1;
  return static_cast<int32_t>((static_cast<const std::byte*>(page) - lowest_) / kAddressAlignment);
}

void PagedTensor::Handles(const Pages& pages, std::span<int32_t> handles) const {
  std::ranges::transform(pages, handles.begin(), [this](const void* page) { return Handle(page); });
}

absl::StatusOr<CUtensorMap> PagedTensor::Encode(Extent extent, int channels, int channel_bytes,
                                                Extent box, int box_bytes) const {
  static const auto kEncode = FindEncoder();
  if (kEncode == nullptr) return absl::InternalError("the driver has no cuTensorMapEncodeTiled");
  const uint64_t pages = (highest_ - lowest_) / kAddressAlignment + 1;
  if (pages > INT32_MAX) return absl::InternalError("pages lie more than 512 GiB apart");
  const auto wide = [](int value) { return static_cast<cuuint64_t>(value); };
  const auto narrow = [](int value) { return static_cast<cuuint32_t>(value); };
  const cuuint64_t dims[] = {wide(channels), wide(extent.width), wide(extent.height), pages};
  const cuuint64_t strides[] = {channel_bytes * dims[0], channel_bytes * dims[0] * dims[1],
                                kAddressAlignment};
  const cuuint32_t box_dims[] = {narrow(box_bytes / channel_bytes), narrow(box.width),
                                 narrow(box.height), 1};
  const cuuint32_t steps[] = {1, 1, 1, 1};
  CUtensorMap map;
  const CUresult result = kEncode(
      &map, channel_bytes == 1 ? CU_TENSOR_MAP_DATA_TYPE_UINT8 : CU_TENSOR_MAP_DATA_TYPE_UINT16, 4,
      const_cast<std::byte*>(lowest_), dims, strides, box_dims, steps,
      CU_TENSOR_MAP_INTERLEAVE_NONE,
      box_bytes == 64 ? CU_TENSOR_MAP_SWIZZLE_64B : CU_TENSOR_MAP_SWIZZLE_128B,
      CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (result == CUDA_SUCCESS) return map;
  return absl::InternalError(absl::StrCat("cuTensorMapEncodeTiled failed with error ", result));
}

}  // namespace vaestream::sm90
