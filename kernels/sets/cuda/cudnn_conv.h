#ifndef VAESTREAM_KERNELS_SETS_CUDA_CUDNN_CONV_H_
#define VAESTREAM_KERNELS_SETS_CUDA_CUDNN_CONV_H_

#include <map>
#include <memory>
#include <span>
#include <utility>

#include "absl/status/statusor.h"
#include "kernels/sets/composed/primitives.h"
#include "kernels/sets/cuda/cuda_device.h"
#include "kernels/sets/cuda/libraries.h"

namespace vaestream::cuda {

// Makes cuDNN convolutions on channels_last_3d tensors, with fp32 accumulation and never TF32.
// Each uses the first deterministic engine in cuDNN's heuristic order.
class CudnnConvs {
 public:
  static absl::StatusOr<std::unique_ptr<CudnnConvs>> Create(CudaDevice& device, DType dtype);

  absl::StatusOr<std::unique_ptr<DenseConv>> Make(const DenseConv::Spec& spec,
                                                  std::span<const float> filter);

 private:
  class Engine;
  class Conv;
  class Plan;

  CudnnConvs(CudaDevice& device, DType dtype, CudnnHandle handle)
      : device_(device), dtype_(dtype), handle_(std::move(handle)) {}

  absl::StatusOr<std::shared_ptr<Engine>> EngineFor(const DenseConv::Spec& spec, LaunchShape shape);

  CudaDevice& device_;
  const DType dtype_;
  const CudnnHandle handle_;
  // Layers of one shape share an engine, since choosing it takes milliseconds.
  std::map<std::pair<DenseConv::Spec, LaunchShape>, std::weak_ptr<Engine>> engines_;
};

}  // namespace vaestream::cuda

#endif  // VAESTREAM_KERNELS_SETS_CUDA_CUDNN_CONV_H_
