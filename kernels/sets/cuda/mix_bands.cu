#include "kernels/sets/cuda/launch.h"
#include "kernels/sets/cuda/mix_bands.cuh"

namespace vaestream::cuda {

cudaError_t LaunchMixBands(const BandArgs& args, cudaStream_t stream) {
  if (args.frames == 1) return LaunchWalkers<Band<1, 6>>(args, stream);
  return args.frames == 2 ? LaunchWalkers<Band<2, 4>>(args, stream)
                          : LaunchWalkers<Band<4, 4>>(args, stream);
}

}  // namespace vaestream::cuda
