#ifndef VAESTREAM_DECODER_RUNTIME_SIZE_CHECK_H_
#define VAESTREAM_DECODER_RUNTIME_SIZE_CHECK_H_

#include "absl/status/status.h"
#include "decoder/graph/schedule.h"

namespace vaestream {

// Runs the self-check on the largest launch of each layer, for latents of this size. DATA_LOSS,
// with the layer, if a result is wrong.
absl::Status CheckKernelsAt(const Schedule& schedule, Extent latent);

}  // namespace vaestream

#endif  // VAESTREAM_DECODER_RUNTIME_SIZE_CHECK_H_
