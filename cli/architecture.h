// What the command line knows of the published VAEs without loading one.
#ifndef VAESTREAM_CLI_ARCHITECTURE_H_
#define VAESTREAM_CLI_ARCHITECTURE_H_

#include <algorithm>
#include <cstdint>
#include <string_view>

namespace vaestream::cli {

struct Architecture {
  std::string_view name;  // As in v1::Model.
  std::string_view used_by;
  int channels;
  int spatial_stride;
  int temporal_stride;
  // What the video models that use it were trained on.
  int frames_per_second;
  std::string_view frame_sizes;
  // A session's caches hold this many values for each latent cell, at the published widths.
  int64_t cached_values;
};

inline constexpr Architecture kArchitectures[] = {
    {"wan2.1", "Wan 2.1, Wan 2.2 A14B and Qwen-Image", 16, 8, 4, 16, "832x480 1280x720", 151'328},
    {"wan2.2", "Wan 2.2 TI2V-5B", 48, 16, 4, 24, "1280x704", 456'800}};

// The one whose `field` has this value, or null.
template <typename Field, typename Value>
const Architecture* FindArchitecture(Field Architecture::* field, const Value& value) {
  const auto found =
      std::ranges::find_if(kArchitectures, [&](auto& one) { return one.*field == value; });
  return found == std::end(kArchitectures) ? nullptr : found;
}

}  // namespace vaestream::cli

#endif  // VAESTREAM_CLI_ARCHITECTURE_H_
