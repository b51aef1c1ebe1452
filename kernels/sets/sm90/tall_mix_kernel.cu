#include "kernels/sets/cuda/mix_bands.cuh"
#include "kernels/sets/sm90/tall_mix_kernel.h"

namespace vaestream::sm90 {

cudaError_t LaunchTallMix(const BandArgs& args, cudaStream_t stream) {
  return args.frames == 2 ? cuda::LaunchWalkers<cuda::Band<2, 6>>(args, stream)
                          : cuda::LaunchWalkers<cuda::Band<4, 6>>(args, stream);
}

}  // namespace vaestream::sm90
