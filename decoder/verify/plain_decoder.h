#ifndef VAESTREAM_DECODER_VERIFY_PLAIN_DECODER_H_
#define VAESTREAM_DECODER_VERIFY_PLAIN_DECODER_H_

#include <memory>

#include "absl/status/statusor.h"
#include "decoder/runtime/decoder.h"

namespace vaestream {

// The model in fp32 with direct convolutions, on the GPU or the CPU, in memory of its own that is
// at most `most_bytes`. Its layers also store the sums that they would only have normalized, so
// that a probe sees them. The model is left as it was.
absl::StatusOr<std::unique_ptr<Decoder>> MakePlainDecoder(Model& model, bool on_gpu,
                                                          size_t most_bytes = SIZE_MAX);

// The same beside `served`, on the same device and within the memory that it leaves.
absl::StatusOr<std::unique_ptr<Decoder>> MakePlainDecoderBeside(const Decoder& served,
                                                                Model& model);

// Replaces each value with the nearest of `dtype`.
void RoundTo(DType dtype, std::span<float> values);

}  // namespace vaestream

#endif  // VAESTREAM_DECODER_VERIFY_PLAIN_DECODER_H_
