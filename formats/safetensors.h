// The safetensors format: a length, a JSON table of tensors, and their bytes.
#ifndef VAESTREAM_FORMATS_SAFETENSORS_H_
#define VAESTREAM_FORMATS_SAFETENSORS_H_

#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "formats/array.h"

namespace vaestream {

using Metadata = std::map<std::string, std::string, std::less<>>;

bool LooksLikeSafetensors(std::string_view file);

// INVALID_ARGUMENT if `file` is malformed or truncated. 8-bit floats come out as bf16.
absl::StatusOr<NamedArrays> ParseSafetensors(std::string_view file, Metadata* metadata = nullptr);

// A whole file of `arrays`, which must be row-major and have a `dtype`.
std::string SerializeSafetensors(const NamedArrays& arrays, const Metadata& metadata = {});

}  // namespace vaestream

#endif  // VAESTREAM_FORMATS_SAFETENSORS_H_
