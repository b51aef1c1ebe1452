// NumPy's .npz format: a zip file of .npy files, stored or deflated.
#ifndef VAESTREAM_FORMATS_NPZ_H_
#define VAESTREAM_FORMATS_NPZ_H_

#include <string_view>

#include "absl/status/statusor.h"
#include "formats/array.h"

namespace vaestream {

bool LooksLikeNpz(std::string_view file);

// As ParseArrayFile. An array has its entry's name, less ".npy". Other entries are passed over.
absl::StatusOr<NamedArrays> ParseNpz(std::string_view file, const NameFilter& wanted);

}  // namespace vaestream

#endif  // VAESTREAM_FORMATS_NPZ_H_
