#ifndef VAESTREAM_DECODER_RUNTIME_SPECIALIZE_H_
#define VAESTREAM_DECODER_RUNTIME_SPECIALIZE_H_

#include "absl/status/status.h"
#include "decoder/graph/model.h"
#include "kernels/sets/resolver.h"

namespace vaestream {

// Gives a new model the forms that `rule` picks.
//
// For int8 it first decodes a fixed, seeded clip exactly, with the operators of `request`, and sets
// each layer's step from the largest rotated value that it reads. A norm's gamma would not do:
// where one channel dwarfs the rest, the norm's output is far smaller. So steps depend on the
// weights, the build and the kind of device, and never on a session.
absl::Status Specialize(Model& model, const FormRule& rule, OperatorRequest request);

}  // namespace vaestream

#endif  // VAESTREAM_DECODER_RUNTIME_SPECIALIZE_H_
