// Puts models on a device: chooses the sets, lowers, self-checks, calibrates and uploads.
#ifndef VAESTREAM_DECODER_RUNTIME_LOAD_DECODER_H_
#define VAESTREAM_DECODER_RUNTIME_LOAD_DECODER_H_

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "decoder/runtime/decoder.h"
#include "kernels/sets/backend.h"

namespace vaestream {

using Decoders = std::vector<std::unique_ptr<Decoder>>;

// Sees each decoder once it is made, beside its model, whose weights are freed afterwards.
using OnDecoder = std::function<absl::Status(Decoder& decoder, Model& model)>;

// The decoders share the first device among `sets` that can run every model. `forced` is as for
// Backend::Choose.
absl::StatusOr<Decoders> MakeDecoders(std::vector<Model> models, OperatorSets sets, bool forced,
                                      const OnDecoder& on_decoder = nullptr);

// Loads each source, as LoadModel does, onto the sets that `request` resolves to.
absl::StatusOr<Decoders> LoadDecoders(std::span<const std::string> sources,
                                      const OperatorRequest& request,
                                      const OnDecoder& on_decoder = nullptr);
absl::StatusOr<std::unique_ptr<Decoder>> LoadDecoder(const std::string& source,
                                                     const OperatorRequest& request);

}  // namespace vaestream

#endif  // VAESTREAM_DECODER_RUNTIME_LOAD_DECODER_H_
