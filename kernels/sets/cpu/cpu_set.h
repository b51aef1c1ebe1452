#ifndef VAESTREAM_KERNELS_SETS_CPU_CPU_SET_H_
#define VAESTREAM_KERNELS_SETS_CPU_CPU_SET_H_

#include <memory>

#include "absl/status/statusor.h"
#include "kernels/sets/operator.h"
#include "kernels/sets/precision.h"

namespace vaestream::cpu {

// The `cpu` set: oneDNN and OpenMP loops, in fp32, on all cores. It emulates int8's rounding.
absl::StatusOr<std::unique_ptr<OperatorSet>> OpenSet(const std::shared_ptr<Device>& device,
                                                     Precision precision);

}  // namespace vaestream::cpu

#endif  // VAESTREAM_KERNELS_SETS_CPU_CPU_SET_H_
