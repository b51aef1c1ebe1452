#ifndef VAESTREAM_KERNELS_SETS_SM90_LAUNCH_CUH_
#define VAESTREAM_KERNELS_SETS_SM90_LAUNCH_CUH_

#include <cuda_runtime.h>

namespace vaestream::sm90 {

// Launches a kernel that may start before the previous one ends, which hides its set-up. The
// kernel must call WaitForPreviousKernel.
template <typename Params>
cudaError_t LaunchEarly(void (*kernel)(Params), dim3 grid, int threads, int shared_bytes,
                        cudaStream_t stream, const Params& params) {
  const cudaError_t error =
      cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes);
  if (error != cudaSuccess) return error;
  cudaLaunchAttribute early = {};
  early.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  early.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config = {grid,   dim3(threads), static_cast<size_t>(shared_bytes),
                                     stream, &early,        1};
  return cudaLaunchKernelEx(&config, kernel, params);
}

}  // namespace vaestream::sm90

#endif  // VAESTREAM_KERNELS_SETS_SM90_LAUNCH_CUH_
