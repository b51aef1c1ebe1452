#ifndef VAESTREAM_DECODER_CHECKPOINT_CONFIG_H_
#define VAESTREAM_DECODER_CHECKPOINT_CONFIG_H_

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "nlohmann/json_fwd.hpp"

namespace vaestream {

// The JSON that describes a checkpoint, such as diffusers' config.json. Empty if there is none.
class Config {
 public:
  // INVALID_ARGUMENT if the file is not a JSON object.
  static absl::StatusOr<Config> Read(const std::string& path);

  const std::string& path() const { return path_; }
  // Null if it is empty.
  const nlohmann::json* json() const { return json_.get(); }

  // Each gives nothing if `key` is absent or null, and INVALID_ARGUMENT if it has another type.
  absl::StatusOr<std::optional<std::string>> String(const char* key) const;
  absl::StatusOr<std::optional<int16_t>> Count(const char* key) const;
  absl::StatusOr<std::optional<std::vector<bool>>> Booleans(const char* key) const;
  absl::StatusOr<std::optional<std::vector<float>>> Numbers(const char* key) const;

  // INVALID_ARGUMENT, with the file's path before `message`.
  absl::Status Error(std::string_view message) const;

 private:
  template <typename T>
  absl::StatusOr<std::optional<T>> Field(const char* key, std::string_view what) const;

  std::string path_;
  std::shared_ptr<const nlohmann::json> json_;
};

}  // namespace vaestream

#endif  // VAESTREAM_DECODER_CHECKPOINT_CONFIG_H_
