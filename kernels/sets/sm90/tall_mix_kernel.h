#ifndef VAESTREAM_KERNELS_SETS_SM90_TALL_MIX_KERNEL_H_
#define VAESTREAM_KERNELS_SETS_SM90_TALL_MIX_KERNEL_H_

#include <cuda_runtime_api.h>

#include "kernels/sets/band_args.h"

namespace vaestream::sm90 {

// As cuda::LaunchMixBands, for tiles in bands of 6 rows.
cudaError_t LaunchTallMix(const BandArgs& args, cudaStream_t stream);

}  // namespace vaestream::sm90

#endif  // VAESTREAM_KERNELS_SETS_SM90_TALL_MIX_KERNEL_H_
