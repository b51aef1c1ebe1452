// Finds the latents among a file's tensors.
#ifndef VAESTREAM_CLI_TENSOR_CHOICE_H_
#define VAESTREAM_CLI_TENSOR_CHOICE_H_

#include <optional>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "cli/reading.h"

namespace vaestream::cli {

// Whether these are a model's, to judge by their names.
bool HoldsWeights(const NamedArrays& arrays);

// `"name" ([1,16,5,60,104] of bf16)`.
std::string DescribeArray(std::string_view name, const Array& array);

// Whether the file has the statistics that normalize its latents, as an encoder's output is cached.
bool HasStatistics(const NamedArrays& arrays);

// The name of the one array, of those that `selection.key` allows, that looks most like latents.
absl::StatusOr<std::string> ChooseTensor(const NamedArrays& arrays,
                                         const LatentSelection& selection,
                                         std::span<const ModelShape> models);

}  // namespace vaestream::cli

#endif  // VAESTREAM_CLI_TENSOR_CHOICE_H_
