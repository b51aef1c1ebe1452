// What one launch of the kernel for forms in bands is told. Shared by host and device code.
#ifndef VAESTREAM_KERNELS_SETS_SM90_BAND_PARAMS_H_
#define VAESTREAM_KERNELS_SETS_SM90_BAND_PARAMS_H_

#include "kernels/sets/sm90/conv_params.h"

namespace vaestream::sm90 {

// The kernel takes a plane as one line of pixels. A subtile is this many of them, and a strip is a
// run of subtiles.
inline constexpr int kLineSubtile = 64;
inline constexpr int kLineTaps = 3;

inline constexpr Tile kShortTile = {128, 1};  // Where the others would leave multiprocessors idle.
inline constexpr Tile kBroadTile = {128, 3};  // Where a small plane has many weights to stream.
inline constexpr Tile kNarrowTile = {64, 2};

struct BandParams {
  CUtensorMap input;
  // [page, plane, time tap, channel block, tap, filter, channel]; see conv_weights.h.
  const void* weights;
  int padded_filters;
  int out_channels;
  int time_taps;
  int channel_blocks;

  // A task is one filter tile of one plane, for kConsumers strips in each block of a cluster.
  int cluster;  // 1 or 2 blocks.
  int planes;   // In a page.
  int plane_pixels;
  int strips_in_plane;
  int frames;  // Those of one job that share a plane's filter.
  int jobs;
  int filter_tiles;
  int tasks_in_plane;
  int tasks;

  int32_t pages[kMaxJobs][kMaxFrames];  // Handles within `input`.
  void* sums[kMaxJobs][kMaxFrames];
};

// In fp16. `tile` is kWideTile, kEvenTile or one of those above.
cudaError_t LaunchBands(const BandParams& params, Tile tile, int multiprocessors,
                        cudaStream_t stream);

}  // namespace vaestream::sm90

#endif  // VAESTREAM_KERNELS_SETS_SM90_BAND_PARAMS_H_
