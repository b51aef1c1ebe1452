#ifndef VAESTREAM_KERNELS_SETS_CPU_DNNL_CONV_H_
#define VAESTREAM_KERNELS_SETS_CPU_DNNL_CONV_H_

#include <memory>
#include <span>

#include "kernels/sets/composed/primitives.h"

namespace vaestream {

// oneDNN's direct convolution in fp32.
std::unique_ptr<DenseConv> MakeDnnlConv(const DenseConv::Spec& spec, std::span<const float> filter);

}  // namespace vaestream

#endif  // VAESTREAM_KERNELS_SETS_CPU_DNNL_CONV_H_
