#ifndef VAESTREAM_KERNELS_SETS_COMPOSED_COMPOSED_SET_H_
#define VAESTREAM_KERNELS_SETS_COMPOSED_COMPOSED_SET_H_

#include <memory>
#include <string>

#include "kernels/sets/composed/primitives.h"
#include "kernels/sets/operator.h"

namespace vaestream {

struct ComposedOptions {
  std::string name;
  DType dtype = DType::kFp32;
  bool int8 = false;  // Prefers Form::kInt8 to Winograd's forms.
};

// A set that can run every graph. A convolution is a gather, the library's convolution and an
// epilogue; attention is two matrix products round a softmax, for a block of queries at a time.
std::unique_ptr<OperatorSet> MakeComposedSet(ComposedOptions options,
                                             std::shared_ptr<Device> device,
                                             std::unique_ptr<Primitives> primitives);

}  // namespace vaestream

#endif  // VAESTREAM_KERNELS_SETS_COMPOSED_COMPOSED_SET_H_
