// The ways in which a composed set gets a convolution's bare sums from its library.
#ifndef VAESTREAM_KERNELS_SETS_COMPOSED_PRODUCTS_H_
#define VAESTREAM_KERNELS_SETS_COMPOSED_PRODUCTS_H_

#include <functional>
#include <memory>
#include <span>

#include "absl/status/statusor.h"
#include "kernels/sets/composed/operators.h"

namespace vaestream::composed {

// The products of one shape of launch.
struct BoundProducts {
  // Each job's sums are at the start of the workspace, frame after frame, except those of a tile,
  // which are in the pages that ConvFusion::PointPage names.
  std::function<absl::Status(const Job&, const RunContext&)> run;
  size_t workspace_bytes = 0;
  size_t sum_step = 0;      // The bytes from one frame of sums to the next.
  int frames_in_plane = 1;  // As in EpiloguePass::Options.
  int pixel_taps = 1;       // As PixelArgs::taps.
};

// Holds the filters on the device, and must outlive what it binds. `flops` are those of one job.
using Products = std::function<absl::StatusOr<BoundProducts>(LaunchShape shape, double flops)>;

// For any convolution of plain or 8-bit frames.
absl::StatusOr<Products> DirectProducts(const Host& host, const ConvFusion& fusion,
                                        std::span<const float> filter);

// Nearest 2x upsampling and then 3x3 taps touch only 2x2 input pixels. So this convolves the small
// frame with summed taps, for four output pixels at once: 4/9 of the work.
absl::StatusOr<Products> FoldedProducts(const Host& host, const ConvFusion& fusion,
                                        std::span<const float> filter);

// A few filters would waste most of each product. So this convolves each input frame once, with the
// filters of all its taps in time side by side, and leaves their sum to the pixels' kernel.
absl::StatusOr<Products> PixelProducts(const Host& host, const ConvFusion& fusion,
                                       std::span<const float> filter);

// For a form with tiles: one convolution for each page, or for each of its planes.
absl::StatusOr<Products> TileProducts(const Host& host, const ConvFusion& fusion,
                                      std::span<const float> filter);

// For Form::kBands: one convolution for each plane, over all frames.
absl::StatusOr<Products> BandProducts(const Host& host, const ConvFusion& fusion,
                                      std::span<const float> filter);

}  // namespace vaestream::composed

#endif  // VAESTREAM_KERNELS_SETS_COMPOSED_PRODUCTS_H_
