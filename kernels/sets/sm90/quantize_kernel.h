#ifndef VAESTREAM_KERNELS_SETS_SM90_QUANTIZE_KERNEL_H_
#define VAESTREAM_KERNELS_SETS_SM90_QUANTIZE_KERNEL_H_

#include <cuda_runtime_api.h>

#include "kernels/sets/primitive_args.h"

namespace vaestream::sm90 {

// The epilogue from dense fp16 sums to Form::kInt8. It has no bias, residual or raw output.
cudaError_t LaunchQuantize(const EpilogueArgs& args, cudaStream_t stream);

}  // namespace vaestream::sm90

#endif  // VAESTREAM_KERNELS_SETS_SM90_QUANTIZE_KERNEL_H_
