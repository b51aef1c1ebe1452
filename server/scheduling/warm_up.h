// Runs a model before any client does.
#ifndef VAESTREAM_SERVER_SCHEDULING_WARM_UP_H_
#define VAESTREAM_SERVER_SCHEDULING_WARM_UP_H_

#include <span>

#include "absl/status/statusor.h"
#include "decoder/runtime/decoder.h"
#include "server/scheduling/step_costs.h"

namespace vaestream {

// Decodes a few latents with each decoder at each size of `frames`, which plans the size and loads
// its kernels, checks those, and returns what the steps cost. With no sizes: 832x480 on a GPU that
// has room for it, and otherwise a single latent cell.
absl::StatusOr<StepCosts> WarmUp(std::span<Decoder* const> decoders,
                                 std::span<const Extent> frames);

}  // namespace vaestream

#endif  // VAESTREAM_SERVER_SCHEDULING_WARM_UP_H_
