// The single kernels from which composed_set.h builds an operator set.
#ifndef VAESTREAM_KERNELS_SETS_COMPOSED_PRIMITIVES_H_
#define VAESTREAM_KERNELS_SETS_COMPOSED_PRIMITIVES_H_

#include <memory>
#include <span>

#include "absl/status/statusor.h"
#include "kernels/sets/operator.h"
#include "kernels/sets/primitive_args.h"

namespace vaestream {

// A library convolution of contiguous frames, history included, with no bias.
class DenseConv {
 public:
  class Plan {
   public:
    virtual ~Plan() = default;
    virtual size_t workspace_bytes() const = 0;
    virtual absl::Status Run(const void* in, void* out, void* workspace) = 0;
  };

  virtual ~DenseConv() = default;
  // `shape` is that of the output, before any time split.
  virtual absl::StatusOr<std::unique_ptr<Plan>> MakePlan(OpShape shape) = 0;
};

class Primitives {
 public:
  virtual ~Primitives() = default;

  virtual bool Takes(Form form) const = 0;

  // Uses the taps and channels of `spec`.
  virtual absl::StatusOr<std::unique_ptr<DenseConv>> MakeConv(const OpSpec& spec,
                                                              std::span<const float> filter) = 0;
  virtual absl::Status Gather(const GatherArgs& args) = 0;
  virtual absl::Status Spread(const SpreadArgs& args) = 0;
  virtual absl::Status Epilogue(const EpilogueArgs& args) = 0;
  virtual absl::Status Mix(const MixArgs& args) = 0;
  virtual absl::Status ToPixels(const PixelArgs& args) = 0;
  virtual absl::Status MatMul(const MatMulArgs& args) = 0;
  virtual absl::Status Softmax(const SoftmaxArgs& args) = 0;
};

}  // namespace vaestream

#endif  // VAESTREAM_KERNELS_SETS_COMPOSED_PRIMITIVES_H_
