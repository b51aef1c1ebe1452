// The single kernels from which composed_set.h builds an operator set.
#ifndef VAESTREAM_KERNELS_SETS_COMPOSED_PRIMITIVES_H_
#define VAESTREAM_KERNELS_SETS_COMPOSED_PRIMITIVES_H_

#include <compare>
#include <memory>
#include <span>

#include "absl/status/statusor.h"
#include "kernels/sets/epilogue_pass.h"
#include "kernels/sets/operator.h"
#include "kernels/sets/primitive_args.h"
#include "kernels/sets/transformer_args.h"

namespace vaestream {

// A library convolution of contiguous frames, with no bias and no padding in time.
class DenseConv {
 public:
  struct Spec {
    int in_channels = 0;
    int out_channels = 0;
    int time_taps = 1;
    Extent taps = {1, 1};
    Extent zeros;  // Pixels of padding on each side.

    // The input that gives `output`.
    LaunchShape InputShape(LaunchShape output) const {
      return {output.frames + time_taps - 1,
              {output.extent.height + taps.height - 1 - 2 * zeros.height,
               output.extent.width + taps.width - 1 - 2 * zeros.width}};
    }
    auto operator<=>(const Spec&) const = default;
  };

  class Plan {
   public:
    virtual ~Plan() = default;
    virtual size_t workspace_bytes() const = 0;
    virtual absl::Status Run(const void* in, void* out, void* workspace) = 0;
  };

  virtual ~DenseConv() = default;
  // `shape` is that of the output.
  virtual absl::StatusOr<std::unique_ptr<Plan>> MakePlan(LaunchShape shape) = 0;
};

class Primitives : public EpilogueKernels {
 public:
  virtual bool Takes(Form form) const = 0;
  // Whether the library is faster on the planes of a form in bands, with `frames` to a step.
  virtual bool GainsFromBands(const Conv& conv, int frames) const = 0;

  virtual absl::StatusOr<std::unique_ptr<DenseConv>> MakeConv(const DenseConv::Spec& spec,
                                                              std::span<const float> filter) = 0;
  virtual absl::Status Gather(const GatherArgs& args) = 0;
  virtual absl::Status Interleave(const InterleaveArgs& args) = 0;
  virtual absl::Status Shuffle(const ShuffleArgs& args) = 0;
  virtual absl::Status Silu(const SiluArgs& args) = 0;
  virtual absl::Status ToPixels(const PixelArgs& args) = 0;
  virtual absl::Status MatMul(const MatMulArgs& args) = 0;
  virtual absl::Status Softmax(const SoftmaxArgs& args) = 0;
  virtual absl::Status SwiGlu(const SwiGluArgs& args) = 0;
  virtual absl::Status Rope(const RopeArgs& args) = 0;
  virtual absl::Status Noise(const NoiseArgs& args) = 0;
  virtual absl::Status Neighborhood(const NeighborhoodArgs& args) = 0;
};

}  // namespace vaestream

#endif  // VAESTREAM_KERNELS_SETS_COMPOSED_PRIMITIVES_H_
