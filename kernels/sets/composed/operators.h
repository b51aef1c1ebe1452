// The operators of a composed set.
#ifndef VAESTREAM_KERNELS_SETS_COMPOSED_OPERATORS_H_
#define VAESTREAM_KERNELS_SETS_COMPOSED_OPERATORS_H_

#include <memory>
#include <span>

#include "absl/status/statusor.h"
#include "kernels/sets/composed/primitives.h"

namespace vaestream::composed {

// What every operator of the set runs on. It outlives them.
struct Host {
  Device& device;
  DType dtype;
  Primitives& primitives;
};

absl::StatusOr<std::unique_ptr<Operator>> MakeConv(const Host& host, const ConvFusion& fusion,
                                                   const FusionWeights& weights);

// For an Epilogue, or for one operator that is no convolution.
absl::StatusOr<std::unique_ptr<Operator>> MakeStandalone(const Host& host, const Fused& fused,
                                                         const FusionWeights& weights);

std::unique_ptr<BoundOperator> BindAttention(const Host& host, const Attention& attention,
                                             LaunchShape shape);

// `channels` are those of the result.
std::unique_ptr<BoundOperator> BindSwiGlu(const Host& host, int channels, LaunchShape shape);
std::unique_ptr<BoundOperator> BindRope(const Host& host, const QkNormRope& rope, int channels,
                                        const float* gamma, LaunchShape shape);
std::unique_ptr<BoundOperator> BindNeighborhood(const Host& host,
                                                const NeighborhoodAttention& attention,
                                                LaunchShape shape);
std::unique_ptr<BoundOperator> BindNoise(const Host& host, LaunchShape shape);

}  // namespace vaestream::composed

#endif  // VAESTREAM_KERNELS_SETS_COMPOSED_OPERATORS_H_
