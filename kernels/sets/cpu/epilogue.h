// What follows a convolution on the CPU, one pixel at a time.
#ifndef VAESTREAM_KERNELS_SETS_CPU_EPILOGUE_H_
#define VAESTREAM_KERNELS_SETS_CPU_EPILOGUE_H_

#include <cstdint>

#include "kernels/sets/primitive_args.h"

namespace vaestream {

void FinishPixel(const EpilogueArgs& args, const EpilogueArgs::Frame& frame, int64_t pixel);

void MixPixel(const MixArgs& args, const MixArgs::Pages& pages, int64_t pixel);

}  // namespace vaestream

#endif  // VAESTREAM_KERNELS_SETS_CPU_EPILOGUE_H_
