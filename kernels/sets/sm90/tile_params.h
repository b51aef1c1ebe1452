// What one launch of the kernel for four frames of a narrow layer is told. Shared by host and
// device code.
#ifndef VAESTREAM_KERNELS_SETS_SM90_TILE_PARAMS_H_
#define VAESTREAM_KERNELS_SETS_SM90_TILE_PARAMS_H_

#include <iterator>

#include "kernels/forms/form.h"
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

// The order in which each form's products are summed. Opposite points come first.
inline constexpr int kWinogradOrder[] = {1, 2, 3, 4, 0, 5};
inline constexpr int kShortReachOrder[] = {1, 2, 0, 5, 4, 6, 3};

struct TileParams {
  CUtensorMap input;
  Form reads;  // Form::kWinograd4, Form::kShortReach4, or plain frames that are upsampled.
  Form writes;
  // [product in that order, or variant, channel block, tap, filter, channel]; see conv_weights.h.
  const void* weights;
  const float* bias;  // These two have kTileFilters values.
  const float* gamma;
  int out_channels;
  NormMode norm;
  float epsilon;
  int channel_blocks;
  // Its `output` is for the form that is read, in kTileUnit, and its `input` for the one written.
  Transform transform;

  Extent extent;  // Of the input.
  int tasks_across;
  int tasks_down;
  int tasks;

  int32_t pages[kMaxJobs][std::size(kShortReachOrder)];  // Handles within `input`, in that order.
  MixArgs::Pages outputs[kMaxJobs];                      // Their `in` is unused.
};

// In fp16.
cudaError_t LaunchTile(const TileParams& params, int blocks, cudaStream_t stream);

}  // namespace vaestream::sm90

#endif  // VAESTREAM_KERNELS_SETS_SM90_TILE_PARAMS_H_
