#ifndef VAESTREAM_KERNELS_SETS_CPU_CPU_SET_H_
#define VAESTREAM_KERNELS_SETS_CPU_CPU_SET_H_

#include <memory>

#include "kernels/sets/operator.h"

namespace vaestream {

// The `cpu` set: oneDNN and OpenMP loops, in fp32, on all cores.
std::unique_ptr<OperatorSet> OpenCpuSet();

}  // namespace vaestream

#endif  // VAESTREAM_KERNELS_SETS_CPU_CPU_SET_H_
