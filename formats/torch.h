// What torch.save writes: a pickle whose tensors are strided views of storages that lie beside it,
// in a zip file or, in the format before PyTorch 1.6, after it.
#ifndef VAESTREAM_FORMATS_TORCH_H_
#define VAESTREAM_FORMATS_TORCH_H_

#include <string_view>

#include "absl/status/statusor.h"
#include "formats/array.h"

namespace vaestream {

bool LooksLikeTorch(std::string_view file);

// As ParseArrayFile. A tensor that is not of floats has a shape but no data.
absl::StatusOr<NamedArrays> ParseTorch(std::string_view file, const NameFilter& wanted);

}  // namespace vaestream

#endif  // VAESTREAM_FORMATS_TORCH_H_
