#include "formats/npy.h"

#include <cstring>
#include <optional>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "formats/convert.h"

namespace vaestream {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";

absl::Status BadField(std::string_view key, std::string_view header) {
  return absl::InvalidArgumentError(
      absl::StrCat("the .npy header has no valid '", key, "': ", Quoted(header)));
}

// The header is a Python dict literal. Returns what follows `'key':` in it.
std::string_view After(std::string_view header, std::string_view key) {
  for (const std::string_view quote : {"'", "\""}) {
    const std::string quoted = absl::StrCat(quote, key, quote);
    const size_t at = header.find(quoted);
    if (at == std::string_view::npos) continue;
    std::string_view rest = absl::StripLeadingAsciiWhitespace(header.substr(at + quoted.size()));
    if (absl::ConsumePrefix(&rest, ":")) return absl::StripLeadingAsciiWhitespace(rest);
  }
  return {};
}

// What lies between a leading `open` and the next `close`.
std::optional<std::string_view> Enclosed(std::string_view text, char open, char close) {
  const size_t end = text.find(close, 1);
  if (!text.starts_with(open) || end == std::string_view::npos) return std::nullopt;
  return text.substr(1, end - 1);
}

absl::StatusOr<Array> ParseHeader(std::string_view header) {
  Array array;
  std::optional<std::string_view> descr = Enclosed(After(header, "descr"), '\'', '\'');
  if (!descr) descr = Enclosed(After(header, "descr"), '"', '"');
  if (!descr) return BadField("descr", header);
  array.type_name = *descr;
  if (descr == "<f2" || descr == ">f2") array.dtype = DType::kFp16;
  if (descr == "<f4" || descr == ">f4") array.dtype = DType::kFp32;
  if (descr == "<f8" || descr == ">f8") array.dtype = DType::kFp64;

  const std::string_view order = After(header, "fortran_order");
  array.column_major = order.starts_with("True");
  if (!array.column_major && !order.starts_with("False")) return BadField("fortran_order", header);

  const std::optional<std::string_view> shape = Enclosed(After(header, "shape"), '(', ')');
  if (!shape) return BadField("shape", header);
  for (const std::string_view extent : absl::StrSplit(*shape, ',', absl::SkipWhitespace())) {
    if (!absl::SimpleAtoi(extent, &array.shape.emplace_back())) return BadField("shape", header);
  }
  return array;
}

}  // namespace

bool LooksLikeNpy(std::string_view file) { return file.starts_with(kMagic); }

absl::StatusOr<Array> ParseNpy(std::string_view file) {
  if (!LooksLikeNpy(file)) return absl::InvalidArgumentError("not a .npy file");
  constexpr std::string_view kCutHeader = "the .npy file is truncated within its header";
  if (file.size() < 12) return absl::InvalidArgumentError(kCutHeader);
  const int version = static_cast<unsigned char>(file[6]);
  if (version < 1 || version > 3) {
    return absl::InvalidArgumentError(
        absl::StrCat(".npy version ", version, " is not supported; versions 1 to 3 are"));
  }
  const size_t length_bytes = version == 1 ? 2 : 4;
  uint32_t length = 0;
  std::memcpy(&length, file.data() + 8, length_bytes);
  file.remove_prefix(8 + length_bytes);
  if (length > file.size()) return absl::InvalidArgumentError(kCutHeader);

  ASSIGN_OR_RETURN(Array array, ParseHeader(file.substr(0, length)));
  array.data = file.substr(length);
  const std::optional<int64_t> bytes =
      CheckedBytes(array.shape, array.dtype ? ByteSize(*array.dtype) : 1);
  if (!bytes) {
    return absl::InvalidArgumentError(
        absl::StrCat("the .npy shape ", ShapeText(array.shape), " is impossible"));
  }
  if (array.dtype && array.data.size() != *bytes) {
    return absl::InvalidArgumentError(
        absl::StrFormat("the .npy file %s: %s in %s needs %d bytes of data, and it has %d",
                        array.data.size() < *bytes ? "is truncated" : "has data after its array",
                        ShapeText(array.shape), Name(*array.dtype), *bytes, array.data.size()));
  }
  if (array.dtype && array.type_name.starts_with('>')) SwapBytes(array);
  return array;
}

std::string NpyHeader(std::string_view descr, std::span<const int64_t> shape) {
  std::string dict = absl::StrCat("{'descr': '", descr, "', 'fortran_order': False, 'shape': (",
                                  absl::StrJoin(shape, ", "), shape.size() == 1 ? ",), }" : "), }");
  constexpr size_t kAlignment = 64;
  constexpr size_t kPrefix = 10;
  dict.append(kAlignment - 1 - (kPrefix + dict.size()) % kAlignment, ' ') += '\n';
  const std::string version_and_length = {1, 0, static_cast<char>(dict.size() & 0xff),
                                          static_cast<char>(dict.size() >> 8)};
  return absl::StrCat(kMagic, version_and_length, dict);
}

}  // namespace vaestream
