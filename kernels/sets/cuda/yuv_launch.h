#ifndef VAESTREAM_KERNELS_SETS_CUDA_YUV_LAUNCH_H_
#define VAESTREAM_KERNELS_SETS_CUDA_YUV_LAUNCH_H_

#include <cuda_runtime_api.h>

#include "kernels/device/yuv.h"

namespace vaestream::cuda {

// There must be at least one frame.
cudaError_t LaunchToYuv420p(const YuvArgs& args, cudaStream_t stream);

}  // namespace vaestream::cuda

#endif  // VAESTREAM_KERNELS_SETS_CUDA_YUV_LAUNCH_H_
