#ifndef VAESTREAM_KERNELS_SETS_CPU_DNNL_CONV_H_
#define VAESTREAM_KERNELS_SETS_CPU_DNNL_CONV_H_

#include <memory>
#include <span>

#include "kernels/sets/composed/primitives.h"

namespace vaestream {

// oneDNN's direct convolution in fp32. Its filter, in each layout that it needs, is `device`'s
// memory.
absl::StatusOr<std::unique_ptr<DenseConv>> MakeDnnlConv(Device& device, const DenseConv::Spec& spec,
                                                        std::span<const float> filter);

}  // namespace vaestream

#endif  // VAESTREAM_KERNELS_SETS_CPU_DNNL_CONV_H_
