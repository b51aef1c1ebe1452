#ifndef VAESTREAM_KERNELS_SETS_SM90_CONV_STRIP_CUH_
#define VAESTREAM_KERNELS_SETS_SM90_CONV_STRIP_CUH_

#include "kernels/sets/sm90/conv_params.h"

namespace vaestream::sm90 {

// One consumer's share of a task. Tasks that run at the same time differ first in their filters
// and then in their frame, so that the input which they share is in L2. Points share nothing.
struct Strip {
  int point;
  int variant;  // Or the point again.
  int first_filter;
  int frame;
  int x;
  int y;
  int job;

  __device__ __forceinline__ Strip(const ConvParams& p, Tile tile, unsigned task, int consumer) {
    const auto next_digit = [&task](unsigned base) {
      const unsigned digit = task % base;
      task /= base;
      return static_cast<int>(digit);
    };
    point = static_cast<int>(task / p.tasks_in_point);
    task -= point * p.tasks_in_point;
    first_filter = next_digit(p.filter_tiles) * tile.filters;
    variant = next_digit(p.variants) + point;
    task = task * kConsumers + consumer;
    frame = next_digit(p.frames);
    x = next_digit(p.strips_across) * tile.subtiles * kSubtile;
    y = next_digit(p.strips_down) * kSubtile;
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
__device__ __forceinline__ int Quarter() { return threadIdx.x % 4; }

}  // namespace vaestream::sm90

#endif  // VAESTREAM_KERNELS_SETS_SM90_CONV_STRIP_CUH_
