// The files that `decode` finds in its arguments, each with an output's name of its own.
#ifndef VAESTREAM_CLI_INPUT_LIST_H_
#define VAESTREAM_CLI_INPUT_LIST_H_

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace vaestream::cli {

// Whether a file of this name is taken from a folder.
bool HasLatentExtension(const std::filesystem::path& path);

struct InputList {
  // Each file's path, by the name of its output: relative, and with no extension added yet.
  std::map<std::filesystem::path, std::filesystem::path> files;
  std::vector<std::string> warnings;
};

// Takes a file as it is, even if it is missing, and searches a folder at any depth.
//
// An output is named as its file, less the extension, below the same subfolders. Files that would
// share a name keep the folders or the extension that tell them apart, with a warning. It is an
// error if that does not help, if a folder cannot be listed, or if there is no file.
absl::StatusOr<InputList> ListInputs(const std::vector<std::string>& arguments);

}  // namespace vaestream::cli

#endif  // VAESTREAM_CLI_INPUT_LIST_H_
