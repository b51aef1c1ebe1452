// Chooses how a convolution is cut into tasks, by a fixed rule. Every choice sums in the same
// order, so it changes the time and never the bytes.
#ifndef VAESTREAM_KERNELS_SETS_SM90_CONV_TILING_H_
#define VAESTREAM_KERNELS_SETS_SM90_CONV_TILING_H_

#include <vector>

#include "kernels/sets/conv_fusion.h"
#include "kernels/sets/sm90/conv_params.h"

namespace vaestream::sm90 {

// What the direct kernel itself does of `fusion`, in a launch of `frames` that are not Winograd's
// points. It takes the norm only if one tile holds all of a pixel's channels and the output is
// plain.
ConvFusion KernelShare(const ConvFusion& fusion, int frames);

// The rest take such a share.

// Each is a kernel of its own. There is always one.
std::vector<Tile> CandidateTiles(const ConvFusion& share);

// The candidate that is fastest by a model of its cost.
Tile ChooseTile(const ConvFusion& share, LaunchShape shape, int jobs, int multiprocessors);

// Every field but the pointers, the map and the tables of pages.
ConvParams LayOut(const ConvFusion& share, LaunchShape shape, int jobs, Tile tile);

// A strip with its halo.
Extent InputBox(const ConvFusion& share, Tile tile);

}  // namespace vaestream::sm90

#endif  // VAESTREAM_KERNELS_SETS_SM90_CONV_TILING_H_
