// What one launch of the kernel for narrow layers in Form::kWinograd4 is told. Shared by host and
// device code.
#ifndef VAESTREAM_KERNELS_SETS_SM90_TILE_PARAMS_H_
#define VAESTREAM_KERNELS_SETS_SM90_TILE_PARAMS_H_

#include "kernels/forms/transform.h"
#include "kernels/sets/sm90/conv_params.h"

namespace vaestream::sm90 {

// Four frames of this many filters for one subtile, with two points, fill a
// consumer's registers.
inline constexpr int kTileFilters = 96;
// Until they are whole, frames are held in this unit: a part of the sum may be several times as
// large as all of it, and must not overflow where that would not.
inline constexpr float kTileUnit = 8;
// A task is two subtiles side by side.
inline constexpr Extent kTileTask = {kSubtile, kConsumers* kSubtile};
inline constexpr Extent kTileBox = {kTileTask.height + 2, kTileTask.width + 2};

struct TileParams {
  CUtensorMap input;
  // [point, channel block, tap, filter, channel]; see conv_weights.h.
  const void* weights;
  const float* bias;  // These two have kTileFilters values.
  const float* gamma;
  int out_channels;
  NormMode norm;
  float epsilon;
  bool to_points;
  int channel_blocks;
  Transform transform;  // Its outputs are in kTileUnit.

  Extent extent;
  int tasks_across;
  int tasks_down;
  int tasks;

  int32_t pages[kMaxJobs][MixArgs::kPoints];  // Handles within `input`.
  MixArgs::Pages outputs[kMaxJobs];           // Their `in` is unused.
};

// In fp16.
cudaError_t LaunchTile(const TileParams& params, int blocks, cudaStream_t stream);

}  // namespace vaestream::sm90

#endif  // VAESTREAM_KERNELS_SETS_SM90_TILE_PARAMS_H_
