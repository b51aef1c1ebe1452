// What one launch of the neighbourhood attention kernel is told. Shared by host and device code.
#ifndef VAESTREAM_KERNELS_SETS_SM90_NEIGHBORHOOD_PARAMS_H_
#define VAESTREAM_KERNELS_SETS_SM90_NEIGHBORHOOD_PARAMS_H_

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <cstdint>

#include "kernels/sets/transformer_args.h"

namespace vaestream::sm90 {

// The one head size and the one side of a box, which are those of LTX-2.5's last stage.
inline constexpr int kNeighborhoodHead = 64;
inline constexpr int kBoxSide = 11;

// A warpgroup takes a brick of queries with this side, in time too. A task is three bricks, one
// above the other, for one head.
inline constexpr int kBrick = 4;
inline constexpr int kBricks = 3;
// The keys of one frame that a task reads.
inline constexpr Extent kKeyBox = {kBricks * kBrick + kBoxSide - 1, 16};

struct NeighborhoodParams {
  CUtensorMap keys;
  int32_t pages[kMaxFrames + NeighborhoodArgs::kMostTaps - 1];  // Handles within `keys`.
  const void* queries[kMaxFrames];
  void* out[kMaxFrames];  // May equal `queries`.
  int frames;
  Extent extent;
  Extent box;  // No larger than `extent`.
  int channels;
  int time_taps;

  int tasks_in_time;
  int tasks_across;
  int tasks_down;
  int tasks;
};

cudaError_t LaunchNeighborhood(const NeighborhoodParams& params, DType dtype, int blocks,
                               cudaStream_t stream);

}  // namespace vaestream::sm90

#endif  // VAESTREAM_KERNELS_SETS_SM90_NEIGHBORHOOD_PARAMS_H_
