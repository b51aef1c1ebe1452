// The operators of a composed set that take more than one primitive.
#ifndef VAESTREAM_KERNELS_SETS_COMPOSED_OPERATORS_H_
#define VAESTREAM_KERNELS_SETS_COMPOSED_OPERATORS_H_

#include <memory>

#include "absl/status/statusor.h"
#include "kernels/sets/composed/primitives.h"

namespace vaestream::composed {

// What every operator of the set runs on. It outlives them.
struct Host {
  Device& device;
  DType dtype;
  Primitives& primitives;
};

absl::StatusOr<std::unique_ptr<Operator>> MakeConv(const Host& host, const OpSpec& spec,
                                                   const OpWeights& weights);

std::unique_ptr<BoundOperator> BindAttention(const Host& host, const OpSpec& spec, OpShape shape);

}  // namespace vaestream::composed

#endif  // VAESTREAM_KERNELS_SETS_COMPOSED_OPERATORS_H_
