#ifndef VAESTREAM_KERNELS_SETS_SM90_SM90_SET_H_
#define VAESTREAM_KERNELS_SETS_SM90_SM90_SET_H_

#include <memory>

#include "kernels/sets/cuda/cuda_device.h"
#include "kernels/sets/operator.h"

namespace vaestream::sm90 {

// The `sm90` set, for compute capability 9.0 only, in fp16 or bf16: convolutions and attention of
// our own, on wgmma and the tensor copy engine. One launch serves all the jobs of a step.
std::unique_ptr<OperatorSet> OpenSm90Set(std::shared_ptr<cuda::CudaDevice> device, DType dtype);

}  // namespace vaestream::sm90

#endif  // VAESTREAM_KERNELS_SETS_SM90_SM90_SET_H_
