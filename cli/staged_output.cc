#include "cli/staged_output.h"

#include <cerrno>
#include <cstdlib>
#include <map>
#include <system_error>
#include <vector>

#include "absl/memory/memory.h"
#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"

namespace vaestream::cli {
namespace {

namespace fs = std::filesystem;

absl::Status ToStatus(const std::error_code& error, std::string_view what) {
  return error ? absl::ErrnoToStatus(error.value(), what) : absl::OkStatus();
}

absl::StatusOr<std::vector<fs::path>> Entries(const fs::path& folder) {
  std::vector<fs::path> names;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; entry != end; entry.increment(error)) {
    names.push_back(entry->path().filename());
  }
  RETURN_IF_ERROR(ToStatus(error, "cannot list the folder"));
  return names;
}

absl::Status CheckEmpty(const fs::path& folder, const fs::path& except = {}) {
  ASSIGN_OR_RETURN(const std::vector<fs::path> names, Entries(folder));
  for (const fs::path& name : names) {
    if (name == except) continue;
    return absl::FailedPreconditionError(absl::StrCat(
        "the folder is not empty (it holds ", name.string(), "); name a new or an empty one"));
  }
  return absl::OkStatus();
}

// Moves all of the entries of `from`, or none.
absl::Status MoveEntries(const fs::path& from, const fs::path& to) {
  ASSIGN_OR_RETURN(const std::vector<fs::path> names, Entries(from));
  for (size_t i = 0; i < names.size(); ++i) {
    std::error_code error;
    fs::rename(from / names[i], to / names[i], error);
    if (!error) continue;
    std::error_code ignored;
    for (size_t moved = 0; moved < i; ++moved) fs::remove(to / names[moved], ignored);
    return ToStatus(error, "cannot move the frames into place");
  }
  return absl::OkStatus();
}

// The absolute path of `name`, with no link and no trailing slash.
absl::StatusOr<fs::path> Resolve(const fs::path& name) {
  std::error_code error;
  fs::path path = fs::absolute(name.has_filename() ? name : name.parent_path(), error);
  if (!error) path = fs::weakly_canonical(path, error);
  RETURN_IF_ERROR(ToStatus(error, "cannot resolve the path"));
  return path.has_filename() ? path : path.parent_path();
}

// What to write under `name`, where there is now a `found`.
absl::StatusOr<OutputKind> ChooseKind(const fs::path& name, fs::file_type found) {
  if (found == fs::file_type::directory) return OutputKind::kFolder;
  const std::string extension = name.extension();
  const std::optional<OutputKind> kind =
      extension.empty() ? OutputKind::kFolder : KindOfExtension(extension);
  if (!kind) {
    return absl::InvalidArgumentError(
        absl::StrCat("the extension ", extension,
                     " is not supported; use .mp4, .mov, .y4m, .npy, .png, or a trailing / for a "
                     "folder of PNGs or, with --jpeg, of JPEGs"));
  }
  const bool replaceable = found == fs::file_type::regular && !extension.empty();
  if (found != fs::file_type::not_found && !replaceable) {
    return absl::FailedPreconditionError(absl::StrCat("it exists and is not a ",
                                                      extension.empty() ? "folder" : "regular file",
                                                      "; choose another name"));
  }
  return *kind;
}

}  // namespace

std::optional<OutputKind> KindOfExtension(const std::string& extension) {
  using enum OutputKind;
  const std::map<std::string, OutputKind> kinds = {
      {".mov", kMov}, {".mp4", kMp4}, {".npy", kNpy}, {".png", kPng}, {".y4m", kY4m}};
  const auto found = kinds.find(absl::AsciiStrToLower(extension));
  return found == kinds.end() ? std::nullopt : std::optional(found->second);
}

absl::StatusOr<std::unique_ptr<StagedOutput>> StagedOutput::Create(const std::string& name,
                                                                   const std::string& input) {
  if (name.empty()) return absl::InvalidArgumentError("the output's name is empty");
  const auto create = [&]() -> absl::StatusOr<std::unique_ptr<StagedOutput>> {
    ASSIGN_OR_RETURN(const fs::path target, Resolve(name));
    std::error_code ignored;  // Both calls count a target that does not exist as an error.
    if (fs::equivalent(target, input, ignored)) {
      return absl::InvalidArgumentError("the output is the input; choose another name");
    }
    const fs::file_type found = fs::symlink_status(target, ignored).type();
    ASSIGN_OR_RETURN(const OutputKind kind, ChooseKind(name, found));
    if (found == fs::file_type::directory) {
      RETURN_IF_ERROR(CheckEmpty(target));
    }
    const fs::path parent = found == fs::file_type::directory ? target : target.parent_path();
    std::string stage = parent / ".vaestream-XXXXXX";
    if (mkdtemp(stage.data()) == nullptr) {
      const int cause = errno;
      return absl::ErrnoToStatus(cause, absl::StrCat("cannot write in ", parent.string()));
    }
    return absl::WrapUnique(new StagedOutput(kind, target, stage));
  };
  ASSIGN_OR_RETURN(auto output, create(), _.SetPrepend() << name << ": ");
  return output;
}

StagedOutput::~StagedOutput() {
  std::error_code ignored;
  fs::remove_all(stage_, ignored);
}

absl::Status StagedOutput::Commit() {
  if (stage_.parent_path() == target_) {
    RETURN_IF_ERROR(CheckEmpty(target_, stage_.filename()));
    return MoveEntries(path(), target_);
  }
  std::error_code error;
  fs::rename(path(), target_, error);
  return ToStatus(error, "cannot move the output into place");
}

}  // namespace vaestream::cli
