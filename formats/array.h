// A view of one tensor inside a file.
#ifndef VAESTREAM_FORMATS_ARRAY_H_
#define VAESTREAM_FORMATS_ARRAY_H_

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "formats/dtype.h"

namespace vaestream {

// Points into the bytes that it was parsed from, or into `copy`. If `dtype` is set, `data` is dense
// and little-endian, and has exactly the size that `shape` calls for.
struct Array {
  std::optional<DType> dtype;  // Unset for integers and other types that nothing here converts.
  std::string type_name;       // As the file spells it, for messages.
  std::vector<int64_t> shape;
  bool column_major = false;
  std::string_view data;
  std::shared_ptr<const char[]> copy;  // Set if the values had to be unpacked or converted.

  // The values in storage order. Requires `dtype`.
  std::vector<float> Floats() const;
};

using NamedArrays = std::map<std::string, Array, std::less<>>;

// Chooses arrays by name.
using NameFilter = std::function<bool(std::string_view name)>;

// `element_bytes` times every extent, or nothing if an extent is negative or that overflows.
std::optional<int64_t> CheckedBytes(std::span<const int64_t> shape, int64_t element_bytes);

// "[1,16,5,60,104]".
std::string ShapeText(std::span<const int64_t> shape);

// Text from a file or a client, shortened and escaped so that it is safe in a message or a log.
std::string Quoted(std::string_view text);

}  // namespace vaestream

#endif  // VAESTREAM_FORMATS_ARRAY_H_
