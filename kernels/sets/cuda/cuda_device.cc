#include "kernels/sets/cuda/cuda_device.h"

#include <algorithm>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "kernels/sets/cuda/yuv_launch.h"

namespace vaestream::cuda {
namespace {

class CudaEvent final : public Event {
 public:
  CudaEvent(const CudaDevice& device, cudaEvent_t event) : device_(device), event_(event) {}
  CudaEvent(const CudaEvent&) = delete;
  CudaEvent& operator=(const CudaEvent&) = delete;
  ~CudaEvent() override { cudaEventDestroy(event_); }

  absl::Status Record(Queue queue) override {
    return ToStatus(cudaEventRecord(event_, device_.stream(queue)), "recording an event");
  }
  absl::Status Gate(Queue queue) override {
    return ToStatus(cudaStreamWaitEvent(device_.stream(queue), event_), "ordering two streams");
  }
  absl::Status Wait() override { return ToStatus(cudaEventSynchronize(event_), "running a step"); }
  absl::StatusOr<double> MsSince(const Event& earlier) const override {
    float ms = 0;
    RETURN_IF_ERROR(
        ToStatus(cudaEventElapsedTime(&ms, static_cast<const CudaEvent&>(earlier).event_, event_),
                 "timing"));
    return ms;
  }

 private:
  const CudaDevice& device_;
  cudaEvent_t event_;
};

}  // namespace

absl::Status ToStatus(cudaError_t error, std::string_view what) {
  if (error == cudaSuccess) return absl::OkStatus();
  // Clears the error unless it is fatal, so that the next launch is not blamed for it.
  cudaGetLastError();
  return {error == cudaErrorMemoryAllocation ? absl::StatusCode::kResourceExhausted
                                             : absl::StatusCode::kInternal,
          absl::StrCat("CUDA failed while ", what, ": ", cudaGetErrorString(error))};
}

absl::StatusOr<cudaDeviceProp> FindGpu() {
  int driver = 0;
  if (cudaDriverGetVersion(&driver) != cudaSuccess || driver == 0) {
    return absl::NotFoundError("no NVIDIA driver is installed");
  }
  // A driver runs any CUDA of its own major version, or an earlier one.
  if (driver / 1000 < CUDART_VERSION / 1000) {
    return absl::NotFoundError(
        absl::StrFormat("the NVIDIA driver supports CUDA %d.%d, and this build needs %d.0 or "
                        "later, which is driver "
                        "%d; update the driver",
                        driver / 1000, driver / 10 % 100, CUDART_VERSION / 1000,
                        CUDART_VERSION >= 13000 ? 580 : 525));
  }
  cudaDeviceProp properties{};
  if (const cudaError_t error = cudaGetDeviceProperties(&properties, 0); error != cudaSuccess) {
    return absl::NotFoundError(absl::StrCat("no GPU can be used: ", cudaGetErrorString(error)));
  }
  return properties;
}

absl::StatusOr<std::shared_ptr<CudaDevice>> CudaDevice::Open(bool pooled) {
  std::shared_ptr<CudaDevice> device(new CudaDevice);
  const auto check = [](cudaError_t error) { return ToStatus(error, "opening the GPU"); };
  RETURN_IF_ERROR(check(cudaGetDeviceProperties(&device->properties_, 0)));
  for (cudaStream_t& stream : device->queues_) {
    RETURN_IF_ERROR(check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking)));
  }
  RETURN_IF_ERROR(
      check(cudaStreamCreateWithFlags(&device->allocation_stream_, cudaStreamNonBlocking)));

  if (pooled && device->properties_.memoryPoolsSupported != 0) {
    cudaMemPoolProps pool{};
    pool.allocType = cudaMemAllocationTypePinned;
    pool.location.type = cudaMemLocationTypeDevice;
    RETURN_IF_ERROR(check(cudaMemPoolCreate(&device->pool_, &pool)));
    uint64_t keep = UINT64_MAX;
    RETURN_IF_ERROR(
        check(cudaMemPoolSetAttribute(device->pool_, cudaMemPoolAttrReleaseThreshold, &keep)));
  }

  // cuDNN and cuBLAS load their kernels on first use, and need room to do so.
  constexpr size_t kHeadroom = size_t{1} << 30;
  size_t free = 0;
  size_t total = 0;
  RETURN_IF_ERROR(check(cudaMemGetInfo(&free, &total)));
  device->set_memory_limit(free - std::min(free / 4, kHeadroom));
  return device;
}

CudaDevice::~CudaDevice() {
  cudaDeviceSynchronize();
  TrimSpareHost(0);
  if (pool_ != nullptr) cudaMemPoolDestroy(pool_);
  if (allocation_stream_ != nullptr) cudaStreamDestroy(allocation_stream_);
  for (cudaStream_t stream : queues_) {
    if (stream != nullptr) cudaStreamDestroy(stream);
  }
}

absl::Status CudaDevice::Copy(Queue queue, void* to, const void* from, size_t bytes) {
  return ToStatus(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream(queue)), "copying");
}

absl::Status CudaDevice::Fill(void* to, uint8_t value, size_t bytes) {
  return ToStatus(cudaMemsetAsync(to, value, bytes, stream()), "filling memory");
}

absl::Status CudaDevice::ToYuv420p(const YuvArgs& args) {
  if (args.frames == 0) return absl::OkStatus();  // CUDA refuses an empty grid.
  return ToStatus(LaunchToYuv420p(args, stream()), "converting frames to yuv420p");
}

absl::StatusOr<std::unique_ptr<Event>> CudaDevice::NewEvent() {
  cudaEvent_t event = nullptr;
  RETURN_IF_ERROR(
      ToStatus(cudaEventCreateWithFlags(&event, cudaEventBlockingSync), "creating an event"));
  return std::make_unique<CudaEvent>(*this, event);
}

absl::Status CudaDevice::Synchronize() { return ToStatus(cudaDeviceSynchronize(), "running"); }

void CudaDevice::ReleaseFreed() {
  // The pool counts a buffer as free only once the host has seen its stream pass that point.
  cudaStreamSynchronize(stream());
  if (pool_ != nullptr) cudaMemPoolTrimTo(pool_, 0);
  TrimSpareHost(0);
}

size_t CudaDevice::ResidentBytes() const {
  size_t free = 0;
  size_t total = 0;
  cudaMemGetInfo(&free, &total);
  return total - free;
}

absl::StatusOr<void*> CudaDevice::AllocateRaw(size_t bytes, Place place) {
  void* data = nullptr;
  const auto spare = std::ranges::find(spare_host_, bytes, &std::pair<size_t, void*>::first);
  if (place == Place::kHost && spare != spare_host_.end()) {
    data = spare->second;
    spare_host_.erase(spare);
    spare_host_bytes_ -= bytes;
    return data;
  }
  cudaError_t error = place == Place::kHost ? cudaMallocHost(&data, bytes)
                      : pool_ == nullptr
                          ? cudaMalloc(&data, bytes)
                          : cudaMallocFromPoolAsync(&data, bytes, pool_, allocation_stream_);
  if (error == cudaSuccess) error = cudaStreamSynchronize(allocation_stream_);
  if (error == cudaSuccess) return data;
  return ToStatus(error, absl::StrFormat("allocating %.1f MiB", Mebibytes(bytes)));
}

void CudaDevice::FreeRaw(void* data, size_t bytes, Place place) {
  constexpr size_t kMostSpareHostBytes = size_t{256} << 20;
  if (place == Place::kHost) {
    spare_host_.emplace_back(bytes, data);
    spare_host_bytes_ += bytes;
    TrimSpareHost(kMostSpareHostBytes);
  } else if (pool_ == nullptr) {
    cudaStreamSynchronize(stream());
    cudaFree(data);
  } else {
    cudaFreeAsync(data, stream());
  }
}

void CudaDevice::TrimSpareHost(size_t bytes) {
  for (; spare_host_bytes_ > bytes; spare_host_.pop_front()) {
    cudaFreeHost(spare_host_.front().second);
    spare_host_bytes_ -= spare_host_.front().first;
  }
}

}  // namespace vaestream::cuda
