// NumPy's .npy format, versions 1 to 3.
#ifndef VAESTREAM_FORMATS_NPY_H_
#define VAESTREAM_FORMATS_NPY_H_

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "formats/array.h"

namespace vaestream {

bool LooksLikeNpy(std::string_view file);

// INVALID_ARGUMENT if `file` is malformed or truncated. Floats of either byte order get a `dtype`;
// the size of any other type's data is not checked.
absl::StatusOr<Array> ParseNpy(std::string_view file);

// What precedes the row-major values of an array whose NumPy type is `descr`, such as "|u1".
std::string NpyHeader(std::string_view descr, std::span<const int64_t> shape);

}  // namespace vaestream

#endif  // VAESTREAM_FORMATS_NPY_H_
