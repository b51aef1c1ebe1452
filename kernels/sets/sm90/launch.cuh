#ifndef VAESTREAM_KERNELS_SETS_SM90_LAUNCH_CUH_
#define VAESTREAM_KERNELS_SETS_SM90_LAUNCH_CUH_

#include <cuda_runtime.h>

namespace vaestream::sm90 {

// Takes the fastest-changing coordinate, which has `base` values, off the number of a task.
__device__ __forceinline__ int NextDigit(unsigned& task, unsigned base) {
  const unsigned digit = task % base;
  task /= base;
  return static_cast<int>(digit);
}

// Launches a kernel that may start before the previous one ends, which hides its set-up. The
// kernel must call WaitForPreviousKernel. Each run of `cluster` blocks is a cluster.
template <typename Params>
cudaError_t LaunchEarly(void (*kernel)(Params), dim3 grid, int threads, int shared_bytes,
                        cudaStream_t stream, const Params& params, unsigned cluster = 1) {
  const cudaError_t error =
      cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes);
  if (error != cudaSuccess) return error;
  cudaLaunchAttribute attributes[2] = {};
  attributes[0].id = cudaLaunchAttributeProgrammaticStreamSerialization;
  attributes[0].val.programmaticStreamSerializationAllowed = 1;
  attributes[1].id = cudaLaunchAttributeClusterDimension;
  attributes[1].val.clusterDim = {cluster, 1, 1};
  const cudaLaunchConfig_t config = {grid,   dim3(threads), static_cast<size_t>(shared_bytes),
                                     stream, attributes,    cluster > 1 ? 2U : 1U};
  return cudaLaunchKernelEx(&config, kernel, params);
}

}  // namespace vaestream::sm90

#endif  // VAESTREAM_KERNELS_SETS_SM90_LAUNCH_CUH_
