// An output that appears under its name only once it is complete.
#ifndef VAESTREAM_CLI_STAGED_OUTPUT_H_
#define VAESTREAM_CLI_STAGED_OUTPUT_H_

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "absl/status/statusor.h"

namespace vaestream::cli {

enum class OutputKind : uint8_t { kNpy, kMp4, kY4m, kFolder, kMov, kPng };

// The kind of file that has this extension, such as ".mp4", in any case.
std::optional<OutputKind> KindOfExtension(const std::string& extension);

// Owns a hidden folder, .vaestream-XXXXXX, beside the target, and removes it when destroyed.
//
// A folder that exists already is filled rather than replaced, since it may be a mount point or a
// shell's working directory. The hidden folder is then inside it, beside the frames to come.
class StagedOutput {
 public:
  // `name` is a folder if it is one already, ends in a slash or has no extension; otherwise it must
  // end in .mp4, .mov, .y4m, .npy or .png. Symbolic links are followed. Refuses a folder that is
  // not empty, the file `input`, and a place that cannot be written. Errors name `name`.
  static absl::StatusOr<std::unique_ptr<StagedOutput>> Create(const std::string& name,
                                                              const std::string& input);

  StagedOutput(const StagedOutput&) = delete;
  StagedOutput& operator=(const StagedOutput&) = delete;
  ~StagedOutput();

  OutputKind kind() const { return kind_; }

  // Where to make the file or folder. It is absolute, and does not exist yet.
  std::filesystem::path path() const { return stage_ / "output"; }

  // Moves it to its name. That replaces an older file, but never anything in a folder.
  absl::Status Commit();

 private:
  StagedOutput(OutputKind kind, std::filesystem::path target, std::filesystem::path stage)
      : kind_(kind), target_(std::move(target)), stage_(std::move(stage)) {}

  const OutputKind kind_;
  const std::filesystem::path target_;
  const std::filesystem::path stage_;
};

}  // namespace vaestream::cli

#endif  // VAESTREAM_CLI_STAGED_OUTPUT_H_
