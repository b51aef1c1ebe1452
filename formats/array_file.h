// Any file of arrays, told by its content and not by its name.
#ifndef VAESTREAM_FORMATS_ARRAY_FILE_H_
#define VAESTREAM_FORMATS_ARRAY_FILE_H_

#include <cstdint>
#include <string_view>

#include "absl/status/statusor.h"
#include "formats/array.h"
#include "formats/safetensors.h"

namespace vaestream {

enum class Container : uint8_t { kNpy, kSafetensors, kTorch, kNpz };

// "npy", "safetensors", "torch.save" or "npz".
std::string_view Name(Container container);

struct ArrayFile {
  Container container = Container::kNpy;
  // A bare array is named "". One within dicts, lists and tuples has its keys and indices joined
  // by dots: "samples", "0", "state_dict.decoder.conv1.weight".
  NamedArrays arrays;
  Metadata metadata;  // Only safetensors have any.
};

// The arrays may point into `file`, which must outlive them. Only NumPy's are ever column-major;
// 8-bit floats come out as bf16. With `wanted`, other arrays are left out and not unpacked.
//
// Nothing in a pickle is run: objects other than tensors and plain data are passed over.
//
// INVALID_ARGUMENT if `file` is of another format, is malformed or truncated, or would unpack to
// far more than its size.
absl::StatusOr<ArrayFile> ParseArrayFile(std::string_view file, const NameFilter& wanted = nullptr);

}  // namespace vaestream

#endif  // VAESTREAM_FORMATS_ARRAY_FILE_H_
