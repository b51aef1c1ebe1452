#ifndef VAESTREAM_DECODER_RUNTIME_CALIBRATION_H_
#define VAESTREAM_DECODER_RUNTIME_CALIBRATION_H_

#include <memory>
#include <span>

#include "absl/status/status.h"
#include "decoder/graph/layer.h"
#include "decoder/graph/model.h"
#include "kernels/sets/backend.h"

namespace vaestream {

// Sets the gains of each value that `layers` store in 8 bits, by decoding a seeded clip with
// `plain`, which is the same model lowered without forms. The gains depend on nothing but the
// weights and the backend, so replicas agree.
absl::Status CalibrateInt8(Model& model, std::span<const Layer> layers, std::vector<Layer> plain,
                           std::shared_ptr<Backend> backend);

}  // namespace vaestream

#endif  // VAESTREAM_DECODER_RUNTIME_CALIBRATION_H_
