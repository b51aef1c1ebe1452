#ifndef VAESTREAM_KERNELS_SETS_CUDA_CUDA_DEVICE_H_
#define VAESTREAM_KERNELS_SETS_CUDA_CUDA_DEVICE_H_

#include <cuda_runtime_api.h>

#include <array>
#include <deque>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "kernels/device/device.h"

namespace vaestream::cuda {

// RESOURCE_EXHAUSTED for a failed allocation, and INTERNAL for any other error.
absl::Status ToStatus(cudaError_t error, std::string_view what);

// The first visible GPU, or NOT_FOUND with the reason why none can be used.
absl::StatusOr<cudaDeviceProp> FindGpu();

// That GPU. Buffers come from a stream-ordered pool, which packs them tightly and
// frees them without stopping the device. The pool keeps what is freed until ReleaseFreed.
// A GPU that has no pools, as some vGPUs, gets plain allocations, whose freeing waits for it.
class CudaDevice final : public Device {
 public:
  // Without `pooled` it acts as if the GPU had no pools.
  static absl::StatusOr<std::shared_ptr<CudaDevice>> Open(bool pooled = true);

  CudaDevice(const CudaDevice&) = delete;
  CudaDevice& operator=(const CudaDevice&) = delete;
  ~CudaDevice() override;

  cudaStream_t stream(Queue queue = Queue::kCompute) const {
    return queues_[static_cast<int>(queue)];
  }
  int multiprocessors() const { return properties_.multiProcessorCount; }

  std::string name() const override { return properties_.name; }
  absl::Status Copy(Queue queue, void* to, const void* from, size_t bytes) override;
  absl::Status Fill(void* to, uint8_t value, size_t bytes) override;
  absl::Status ToYuv420p(const YuvArgs& args) override;
  absl::StatusOr<std::unique_ptr<Event>> NewEvent() override;
  absl::Status Synchronize() override;
  void ReleaseFreed() override;
  size_t ResidentBytes() const override;

 private:
  CudaDevice() = default;

  absl::StatusOr<void*> AllocateRaw(size_t bytes, Place place) override;
  void FreeRaw(void* data, size_t bytes, Place place) override;

  void TrimSpareHost(size_t bytes);

  cudaDeviceProp properties_{};
  std::array<cudaStream_t, 3> queues_{};
  // Allocations wait on this stream of their own, and so not for the steps in flight.
  cudaStream_t allocation_stream_ = nullptr;
  cudaMemPool_t pool_ = nullptr;
  // Freed host buffers and their sizes, oldest first. Pinning one takes milliseconds, and unpinning
  // waits for the whole device.
  std::deque<std::pair<size_t, void*>> spare_host_;
  size_t spare_host_bytes_ = 0;
};

}  // namespace vaestream::cuda

#endif  // VAESTREAM_KERNELS_SETS_CUDA_CUDA_DEVICE_H_
