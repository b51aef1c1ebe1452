#include "formats/safetensors.h"

#include <algorithm>
#include <cstring>
#include <optional>
#include <vector>

#include "absl/log/check.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "formats/convert.h"
#include "formats/json.h"

namespace vaestream {
namespace {

using nlohmann::json;

constexpr size_t kLengthBytes = 8;
constexpr std::string_view kTypeNames[] = {"F32", "F16", "BF16", "F64"};  // In DType's order.
constexpr std::string_view kFp8Names[] = {"F8_E4M3", "F8_E5M2", "F8_E4M3FNUZ", "F8_E5M2FNUZ"};

std::optional<std::vector<int64_t>> Naturals(const json& entry, const char* key) {
  const auto list = entry.find(key);
  if (list == entry.end() || !list->is_array()) return std::nullopt;
  std::vector<int64_t> values;
  for (const json& value : *list) {
    if (!value.is_number_unsigned() || value.get<uint64_t>() > INT64_MAX) return std::nullopt;
    values.push_back(value.get<int64_t>());
  }
  return values;
}

absl::StatusOr<Array> ParseEntry(std::string_view name, const json& entry, std::string_view data) {
  const auto shape = Naturals(entry, "shape");
  const auto offsets = Naturals(entry, "data_offsets");
  if (!shape || !offsets || offsets->size() != 2 || offsets->front() > offsets->back() ||
      !entry.contains("dtype") || !entry["dtype"].is_string()) {
    return absl::InvalidArgumentError(
        absl::StrCat("tensor ", Quoted(name), " lacks a valid dtype, shape or data_offsets"));
  }
  if (offsets->back() > data.size()) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "the safetensors file is truncated: tensor %s ends at byte %d of the data, which has %d",
        Quoted(name), offsets->back(), data.size()));
  }
  Array array{.type_name = entry["dtype"].get<std::string>(),
              .shape = *shape,
              .data = data.substr(offsets->front(), offsets->back() - offsets->front())};
  const auto* known = std::ranges::find(kTypeNames, array.type_name);
  const auto* fp8 = std::ranges::find(kFp8Names, array.type_name);
  if (known != std::end(kTypeNames)) array.dtype = static_cast<DType>(known - kTypeNames);
  if (!array.dtype && fp8 == std::end(kFp8Names)) return array;
  const size_t element_bytes = array.dtype ? ByteSize(*array.dtype) : 1;
  if (CheckedBytes(array.shape, element_bytes) != std::ssize(array.data)) {
    return absl::InvalidArgumentError(
        absl::StrFormat("tensor %s is %s in %s, which disagrees with its %d bytes", Quoted(name),
                        ShapeText(array.shape), array.type_name, array.data.size()));
  }
  if (!array.dtype) WidenFp8(static_cast<Fp8>(fp8 - kFp8Names), array);
  return array;
}

}  // namespace

bool LooksLikeSafetensors(std::string_view file) {
  return file.size() > kLengthBytes && file[kLengthBytes] == '{';
}

absl::StatusOr<NamedArrays> ParseSafetensors(std::string_view file, Metadata* metadata) {
  if (file.starts_with("version https://git-lfs")) {
    return absl::InvalidArgumentError("this is a Git LFS pointer; run `git lfs pull` for the file");
  }
  if (file.size() <= kLengthBytes) {
    return absl::InvalidArgumentError(
        absl::StrCat("the safetensors file is truncated: it has ", file.size(), " bytes"));
  }
  if (!LooksLikeSafetensors(file)) return absl::InvalidArgumentError("not a safetensors file");
  uint64_t length = 0;
  std::memcpy(&length, file.data(), kLengthBytes);
  file.remove_prefix(kLengthBytes);
  if (length > file.size()) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "the safetensors file is truncated: its header needs %d bytes, and it has %d", length,
        file.size()));
  }
  ASSIGN_OR_RETURN(const json header, ParseJsonObject(file.substr(0, length)),
                   _.SetPrepend() << "the safetensors header is ");
  NamedArrays arrays;
  size_t unclaimed = file.size() - length;
  for (const auto& [name, entry] : header.items()) {
    if (name == "__metadata__") {
      if (metadata == nullptr || !entry.is_object()) continue;
      for (const auto& [key, value] : entry.items()) {
        (*metadata)[key] = value.is_string() ? value.get<std::string>() : value.dump();
      }
      continue;
    }
    ASSIGN_OR_RETURN(arrays[name], ParseEntry(name, entry, file.substr(length)));
    // Else a small file could name the same bytes over and over, and fill the memory.
    const json& offsets = entry["data_offsets"];
    const size_t size = offsets[1].get<size_t>() - offsets[0].get<size_t>();
    if (size > unclaimed) {
      return absl::InvalidArgumentError(
          absl::StrCat("the tensors up to ", Quoted(name), " overlap; the file is corrupt"));
    }
    unclaimed -= size;
  }
  return arrays;
}

std::string SerializeSafetensors(const NamedArrays& arrays, const Metadata& metadata) {
  json header = json::object();
  if (!metadata.empty()) header["__metadata__"] = metadata;
  size_t end = 0;
  for (const auto& [name, array] : arrays) {
    CHECK(array.dtype.has_value() && !array.column_major) << name;
    header[name] = {{"dtype", kTypeNames[static_cast<int>(*array.dtype)]},
                    {"shape", array.shape},
                    {"data_offsets", {end, end + array.data.size()}}};
    end += array.data.size();
  }
  std::string text = header.dump();
  text.append((kLengthBytes - text.size() % kLengthBytes) % kLengthBytes, ' ');
  const uint64_t length = text.size();
  std::string file(kLengthBytes, '\0');
  std::memcpy(file.data(), &length, kLengthBytes);
  file.reserve(kLengthBytes + length + end);
  file += text;
  for (const auto& [name, array] : arrays) file += array.data;
  return file;
}

}  // namespace vaestream
