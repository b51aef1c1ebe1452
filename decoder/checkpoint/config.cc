#include "decoder/checkpoint/config.h"

#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "formats/array.h"
#include "formats/json.h"
#include "formats/mapped_file.h"

namespace vaestream {

absl::StatusOr<Config> Config::Read(const std::string& path) {
  ASSIGN_OR_RETURN(const MappedFile file, MappedFile::Open(path));
  const MappedFile::Access access(file);
  ASSIGN_OR_RETURN(nlohmann::json json, ParseJsonObject(file.bytes()),
                   _.SetPrepend() << path << ": ");
  Config config;
  config.path_ = path;
  config.json_ = std::make_shared<const nlohmann::json>(std::move(json));
  return config;
}

template <typename T>
absl::StatusOr<std::optional<T>> Config::Field(const char* key, std::string_view what) const {
  if (json_ == nullptr || !json_->contains(key) || json_->at(key).is_null()) return std::nullopt;
  try {
    return json_->at(key).get<T>();
  } catch (const nlohmann::json::exception&) {
    return Error(absl::StrCat(key, " must be ", what, ", not ", Quoted(json_->at(key).dump())));
  }
}

absl::StatusOr<std::optional<std::string>> Config::String(const char* key) const {
  return Field<std::string>(key, "a string");
}

absl::StatusOr<std::optional<int16_t>> Config::Count(const char* key) const {
  return Field<int16_t>(key, "a number");
}

absl::StatusOr<std::optional<std::vector<bool>>> Config::Booleans(const char* key) const {
  return Field<std::vector<bool>>(key, "a list of booleans");
}

absl::StatusOr<std::optional<std::vector<float>>> Config::Numbers(const char* key) const {
  return Field<std::vector<float>>(key, "a list of numbers");
}

absl::Status Config::Error(std::string_view message) const {
  return absl::InvalidArgumentError(absl::StrCat(path_, ": ", message));
}

}  // namespace vaestream
