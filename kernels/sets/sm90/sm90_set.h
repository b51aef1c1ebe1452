#ifndef VAESTREAM_KERNELS_SETS_SM90_SM90_SET_H_
#define VAESTREAM_KERNELS_SETS_SM90_SM90_SET_H_

#include <memory>

#include "absl/status/statusor.h"
#include "kernels/sets/operator.h"
#include "kernels/sets/precision.h"

namespace vaestream::sm90 {

// The `sm90` set: convolutions and attention of our own, on wgmma and TMA. One launch serves all
// the jobs of a step. `device` is a CudaDevice.
absl::StatusOr<std::unique_ptr<OperatorSet>> OpenSet(const std::shared_ptr<Device>& device,
                                                     Precision precision);

}  // namespace vaestream::sm90

#endif  // VAESTREAM_KERNELS_SETS_SM90_SM90_SET_H_
