// The `cuda` set's kernels for a transformer's blocks.
#ifndef VAESTREAM_KERNELS_SETS_CUDA_TRANSFORMER_LAUNCH_H_
#define VAESTREAM_KERNELS_SETS_CUDA_TRANSFORMER_LAUNCH_H_

#include <cuda_runtime_api.h>

#include "kernels/sets/transformer_args.h"

namespace vaestream::cuda {

cudaError_t LaunchSwiGlu(const SwiGluArgs& args, DType dtype, cudaStream_t stream);
cudaError_t LaunchRope(const RopeArgs& args, DType dtype, cudaStream_t stream);
cudaError_t LaunchNoise(const NoiseArgs& args, DType dtype, cudaStream_t stream);
cudaError_t LaunchNeighborhood(const NeighborhoodArgs& args, DType dtype, cudaStream_t stream);

}  // namespace vaestream::cuda

#endif  // VAESTREAM_KERNELS_SETS_CUDA_TRANSFORMER_LAUNCH_H_
