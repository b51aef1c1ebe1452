// The `cuda` set's own kernels. primitive_args.h says what each computes.
#ifndef VAESTREAM_KERNELS_SETS_CUDA_LAUNCH_H_
#define VAESTREAM_KERNELS_SETS_CUDA_LAUNCH_H_

#include <cuda_runtime_api.h>

#include "kernels/sets/band_args.h"
#include "kernels/sets/primitive_args.h"

namespace vaestream::cuda {

cudaError_t LaunchCatPad(const GatherArgs& args, cudaStream_t stream);
cudaError_t LaunchUpsample(const GatherArgs& args, cudaStream_t stream);
cudaError_t LaunchWithMargin(const GatherArgs& args, cudaStream_t stream);
cudaError_t LaunchInterleave(const InterleaveArgs& args, cudaStream_t stream);
cudaError_t LaunchSilu(const SiluArgs& args, DType dtype, cudaStream_t stream);
cudaError_t LaunchNormSilu(const EpilogueArgs& args, DType dtype, cudaStream_t stream);
cudaError_t LaunchShuffle(const ShuffleArgs& args, DType dtype, cudaStream_t stream);
cudaError_t LaunchMix(const MixArgs& args, cudaStream_t stream);        // In fp16.
cudaError_t LaunchMixBands(const BandArgs& args, cudaStream_t stream);  // Likewise; not if tall.
cudaError_t LaunchToPixels(const PixelArgs& args, DType dtype, cudaStream_t stream);
cudaError_t LaunchSoftmax(const SoftmaxArgs& args, DType dtype, cudaStream_t stream);

}  // namespace vaestream::cuda

#endif  // VAESTREAM_KERNELS_SETS_CUDA_LAUNCH_H_
