#ifndef VAESTREAM_DECODER_CHECKPOINT_HUB_DOWNLOAD_H_
#define VAESTREAM_DECODER_CHECKPOINT_HUB_DOWNLOAD_H_

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "decoder/checkpoint/hub/settings.h"

namespace vaestream::hub {

// What the hub says of a file.
struct RemoteFile {
  std::string label;  // For the progress line.
  std::string path;   // Below the endpoint, escaped.
  std::string etag;   // The SHA-256 of a large file, or Git's SHA-1 of a small one.
  std::optional<int64_t> size;
};

// Creates `target` only once it is whole and has its digest; DATA_LOSS if it has another. Until
// then the bytes are in a file of this call's own, TARGET.ID.incomplete, so processes that download
// at once do not harm each other. A later call resumes from what a failed or killed one left.
// Reports progress on stderr.
absl::Status Download(const Settings& settings, const RemoteFile& file,
                      const std::filesystem::path& target);

}  // namespace vaestream::hub

#endif  // VAESTREAM_DECODER_CHECKPOINT_HUB_DOWNLOAD_H_
