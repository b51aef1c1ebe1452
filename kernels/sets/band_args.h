// The arguments of the pass that reads or writes pages in bands. Plain enough to pass to a GPU
// kernel by value.
#ifndef VAESTREAM_KERNELS_SETS_BAND_ARGS_H_
#define VAESTREAM_KERNELS_SETS_BAND_ARGS_H_

#include <cstdint>

#include "kernels/forms/transform.h"
#include "kernels/sets/primitive_args.h"

namespace vaestream {

// The epilogue of MixArgs, for one tile of a nested form or one frame of Form::kBands.
// Either side may be plain frames. With no norm, `normed` takes the sums if it is in bands.
struct BandArgs {
  MixArgs::Pages job[16];
  int jobs = 0;
  int frames = 0;  // In each job: 1, 2 or 4.
  int rows = 0;    // In a band: 4 or 6.
  Extent extent;
  int channels = 0;
  bool from_bands = false;
  bool to_bands = false;
  // The elements from one plane to the next. If they are equal, `in` may be `normed`.
  int64_t in_plane = 0;
  int64_t normed_plane = 0;
  const float* bias = nullptr;
  const float* gamma = nullptr;
  NormMode norm = NormMode::kNone;
  float epsilon = 0;
  Transform along_time;
  Transform along_rows;
};

}  // namespace vaestream

#endif  // VAESTREAM_KERNELS_SETS_BAND_ARGS_H_
