#ifndef VAESTREAM_DECODER_CHECKPOINT_HUB_SETTINGS_H_
#define VAESTREAM_DECODER_CHECKPOINT_HUB_SETTINGS_H_

#include <filesystem>
#include <string>

namespace vaestream::hub {

// The environment, read as huggingface_hub reads it. libcurl reads the proxy's settings itself.
struct Settings {
  std::string endpoint;  // With no slash at its end.
  std::filesystem::path cache;
  std::string token;
  bool offline = false;
  bool progress = true;
  int metadata_seconds = 0;  // For a whole HEAD request.
  int stall_seconds = 0;     // For a download that makes no progress.
  std::string ca_file;       // With no `ca_folder` either, libcurl's own.
  std::string ca_folder;

  static Settings FromEnvironment();
};

// The start of a small file such as a token or a ref, trimmed; empty if it cannot be read.
std::string ReadWord(const std::filesystem::path& path);

}  // namespace vaestream::hub

#endif  // VAESTREAM_DECODER_CHECKPOINT_HUB_SETTINGS_H_
