// What follows a convolution on the CPU, one pixel or column at a time.
#ifndef VAESTREAM_KERNELS_SETS_CPU_EPILOGUE_H_
#define VAESTREAM_KERNELS_SETS_CPU_EPILOGUE_H_

#include <cstdint>

#include "kernels/sets/band_args.h"
#include "kernels/sets/primitive_args.h"

namespace vaestream {

void FinishPixel(const EpilogueArgs& args, const EpilogueArgs::Frame& frame, int64_t pixel);

void MixPixel(const MixArgs& args, const MixArgs::Pages& pages, int64_t pixel);

// `x` may be the column of zeros that follows the frame's last.
void MixColumn(const BandArgs& args, const MixArgs::Pages& pages, int x);

}  // namespace vaestream

#endif  // VAESTREAM_KERNELS_SETS_CPU_EPILOGUE_H_
