#ifndef VAESTREAM_KERNELS_SETS_COMPOSED_COMPOSED_SET_H_
#define VAESTREAM_KERNELS_SETS_COMPOSED_COMPOSED_SET_H_

#include <memory>
#include <string>

#include "kernels/sets/composed/primitives.h"
#include "kernels/sets/operator.h"

namespace vaestream {

// A set that takes every valid spec. A convolution is a gather, the library's convolution and an
// epilogue; attention is two matrix products round a softmax, for a block of queries at a time.
std::unique_ptr<OperatorSet> MakeComposedSet(std::string name, DType dtype,
                                             std::shared_ptr<Device> device,
                                             std::unique_ptr<Primitives> primitives);

}  // namespace vaestream

#endif  // VAESTREAM_KERNELS_SETS_COMPOSED_COMPOSED_SET_H_
