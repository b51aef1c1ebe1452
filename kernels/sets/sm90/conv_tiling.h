// Chooses how a convolution is cut into tasks, by a fixed rule. Every choice sums in the same
// order, so it changes the time and never the bytes.
#ifndef VAESTREAM_KERNELS_SETS_SM90_CONV_TILING_H_
#define VAESTREAM_KERNELS_SETS_SM90_CONV_TILING_H_

#include "kernels/sets/operator.h"
#include "kernels/sets/sm90/conv_params.h"

namespace vaestream::sm90 {

// What the convolution kernel itself does of `spec`, for a step of `frames`. It takes the norm only
// if one tile holds all of a pixel's channels and the output is plain, and of Winograd's points it
// takes only the products.
OpSpec KernelSpec(const OpSpec& spec, int frames);

// The rest take such a spec.

Tile ChooseTile(const OpSpec& spec, OpShape shape, int jobs, int multiprocessors);

// Every field but the pointers, the map and the tables of pages.
ConvParams LayOut(const OpSpec& spec, OpShape shape, int jobs, Tile tile);

// A strip with its halo.
Extent InputBox(const OpSpec& spec, Tile tile);

}  // namespace vaestream::sm90

#endif  // VAESTREAM_KERNELS_SETS_SM90_CONV_TILING_H_
