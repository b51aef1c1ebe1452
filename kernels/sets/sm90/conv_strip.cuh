#ifndef VAESTREAM_KERNELS_SETS_SM90_CONV_STRIP_CUH_
#define VAESTREAM_KERNELS_SETS_SM90_CONV_STRIP_CUH_

#include "kernels/sets/sm90/conv_params.h"
#include "kernels/sets/sm90/launch.cuh"
#include "kernels/sets/sm90/wgmma.cuh"

namespace vaestream::sm90 {

// One consumer's share of a task. Tasks that run at the same time differ first in their filters
// and then in their frame, so that the input which they share is in L2.
struct Strip {
  int variant;
  int first_filter;
  int frame;
  int x;
  int y;
  int job;

  __device__ __forceinline__ Strip(const ConvParams& p, Tile tile, unsigned task, int consumer) {
    first_filter = NextDigit(task, p.filter_tiles) * tile.filters;
    variant = NextDigit(task, p.variants);
    task = task * kConsumers + consumer;
    frame = NextDigit(task, p.frames);
    x = NextDigit(task, p.strips_across) * tile.subtiles * kSubtile;
    y = NextDigit(task, p.strips_down) * kSubtile;
    job = static_cast<int>(task);
    // An odd strip out is paired with one below the frame, which reads zeros and writes nothing.
    if (job == p.jobs) {
      job = 0;
      y = p.extent.height + 1;
    }
  }

  // Which of an input pixel's upsampled pixels this strip makes.
  __device__ int phase_x(const ConvParams& p) const { return variant & (p.upsample - 1); }
  __device__ int phase_y(const ConvParams& p) const { return variant >> 1 & (p.upsample - 1); }

  __device__ const OutputPages& outputs(const ConvParams& p) const {
    return p.outputs[(job * p.frames + frame) * p.time_split + (p.time_split > 1 ? variant : 0)];
  }
};

// Of each subtile, a consumer thread holds two pixels, one above the other. Four lanes share them,
// and each has a quarter of the filters.
__device__ __forceinline__ int ColumnInSubtile() { return threadIdx.x % 32 / 4; }
__device__ __forceinline__ int FirstRowOfWarp() { return threadIdx.x / 32 % 4 * 2; }

}  // namespace vaestream::sm90

#endif  // VAESTREAM_KERNELS_SETS_SM90_CONV_STRIP_CUH_
