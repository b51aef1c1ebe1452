// A convolution's weights on the device, and the three kernels that may run it. The form that a
// launch reads decides which.
#ifndef VAESTREAM_KERNELS_SETS_SM90_DEVICE_CONV_H_
#define VAESTREAM_KERNELS_SETS_SM90_DEVICE_CONV_H_

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "kernels/sets/cuda/cuda_device.h"
#include "kernels/sets/epilogue_pass.h"
#include "kernels/sets/sm90/conv_weights.h"

namespace vaestream::sm90 {

struct DeviceConv {
  cuda::CudaDevice& device;
  DType dtype;
  ConvFusion fusion;
  std::unique_ptr<EpilogueKernels> passes;
  PackedWeights weights;
  Buffer points;  // The filters of Winograd's points, if it reads any.
  Buffer zeros;   // The bias for a pass over sums that have theirs.
};

// In each of these, `flops` are those of one job. `kernel` replaces the one that the rule gives, by
// its place among the names.

// Plain or 8-bit frames.
std::vector<std::string> DirectKernels(const ConvFusion& fusion, int frames);
std::unique_ptr<BoundOperator> BindDirect(const DeviceConv& conv, LaunchShape shape, double flops,
                                          std::optional<int> kernel);

// A form in bands.
std::vector<std::string> BandKernels(const ConvFusion& fusion);
absl::StatusOr<Buffer> UploadPlanes(Device& device, const ConvFusion& fusion,
                                    std::span<const float> filter);
std::unique_ptr<BoundOperator> BindBands(const DeviceConv& conv, LaunchShape shape, double flops,
                                         std::optional<int> kernel);

// Those of tiles without bands.
inline bool ReadsPoints(const ConvFusion& fusion) {
  return TileFrames(fusion.in_form) > 0 && BandRows(fusion.in_form) == 0;
}

// Four frames of at most kTileFilters, that come from such points, or are upsampled into them. Only
// points need the upload.
bool TakesTileKernel(const ConvFusion& fusion, int frames);
absl::StatusOr<Buffer> UploadPoints(Device& device, const ConvFusion& fusion,
                                    std::span<const float> filter);
std::unique_ptr<BoundOperator> BindTile(const DeviceConv& conv, LaunchShape shape, double flops);

}  // namespace vaestream::sm90

#endif  // VAESTREAM_KERNELS_SETS_SM90_DEVICE_CONV_H_
