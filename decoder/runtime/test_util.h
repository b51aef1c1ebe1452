#ifndef VAESTREAM_DECODER_RUNTIME_TEST_UTIL_H_
#define VAESTREAM_DECODER_RUNTIME_TEST_UTIL_H_

#include <memory>
#include <utility>
#include <vector>

#include "decoder/families/load_model.h"
#include "decoder/runtime/load_decoder.h"
#include "kernels/test_util/targets.h"

namespace vaestream {

// A kernel that fails its self-check fails the test.
inline std::unique_ptr<Decoder> MakeDecoder(Model model, OperatorSets sets) {
  std::vector<Model> models;
  models.push_back(std::move(model));
  return std::move(Must(MakeDecoders(std::move(models), std::move(sets), /*forced=*/true)).front());
}

inline std::unique_ptr<Decoder> MakeDecoder(Checkpoint checkpoint,
                                            const Target& target = CpuTarget()) {
  return MakeDecoder(Must(BuildModel(std::move(checkpoint))), target.Open());
}

// What the device holds with no session open, once these latent sizes have been planned. The CPU
// may keep another copy of a filter for a new size.
inline size_t WeightsBytes(Decoder& decoder, const std::vector<Extent>& sizes) {
  for (const Extent size : sizes) Must(decoder.Open({.latent = size}));
  return decoder.backend().device().allocated_bytes();
}

}  // namespace vaestream

#endif  // VAESTREAM_DECODER_RUNTIME_TEST_UTIL_H_
