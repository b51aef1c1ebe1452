#include "cli/input_list.h"

#include <algorithm>
#include <set>
#include <string_view>
#include <system_error>
#include <tuple>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"

namespace vaestream::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kExtensions[] = {".latent", ".npy", ".npz",
                                            ".pt",     ".pth", ".safetensors"};

struct Input {
  fs::path path;
  fs::path name;
};

fs::path Absolute(const fs::path& path) { return fs::absolute(path).lexically_normal(); }

// Adds the files below `folder`, named below `prefix`. Hidden ones are left out in silence.
absl::Status Search(const fs::path& folder, const fs::path& prefix, std::vector<Input>& inputs,
                    std::set<fs::path>& passed_over) {
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; entry != end; entry.increment(error)) {
    const fs::path& path = entry->path();
    if (path.filename().string().starts_with('.')) continue;
    std::error_code ignored;
    // A link to a folder is not followed, since it may lead back here.
    if (fs::is_directory(entry->symlink_status(ignored))) {
      RETURN_IF_ERROR(Search(path, prefix / path.filename(), inputs, passed_over));
    } else if (HasLatentExtension(path)) {
      inputs.push_back({path, prefix / path.stem()});
    } else {
      passed_over.insert(path);
    }
  }
  if (!error) return absl::OkStatus();
  return absl::ErrnoToStatus(error.value(), absl::StrCat("cannot list ", folder.string()));
}

// Each set of two or more inputs that have one name.
std::vector<std::vector<Input*>> Clashes(std::vector<Input>& inputs) {
  std::map<fs::path, std::vector<Input*>> by_name;
  for (Input& input : inputs) by_name[input.name].push_back(&input);
  std::vector<std::vector<Input*>> clashes;
  for (const auto& [name, sharers] : by_name) {
    if (sharers.size() > 1) clashes.push_back(sharers);
  }
  return clashes;
}

// Names the inputs by their paths from the deepest folder that holds them all, if they lie apart.
void KeepFolders(const std::vector<Input*>& sharers) {
  const fs::path first = Absolute(sharers.front()->path).parent_path();
  fs::path common = first;
  bool apart = false;
  for (const Input* input : sharers) {
    const fs::path folder = Absolute(input->path).parent_path();
    apart |= folder != first;
    while (*folder.lexically_relative(common).begin() == "..") common = common.parent_path();
  }
  if (!apart) return;
  for (Input* input : sharers) {
    input->name = Absolute(input->path).lexically_relative(common).replace_extension();
  }
}

absl::Status TellApart(std::vector<Input>& inputs, std::vector<std::string>& warnings) {
  const auto clashes = Clashes(inputs);
  if (clashes.empty()) return absl::OkStatus();
  size_t renamed = 0;
  for (const auto& sharers : clashes) {
    KeepFolders(sharers);
    renamed += sharers.size();
  }
  for (const auto& sharers : Clashes(inputs)) {
    for (Input* input : sharers) input->name += input->path.extension();
  }
  if (const auto left = Clashes(inputs); !left.empty()) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "%s and %s would both be written as %s; rename one, or decode them to different folders",
        left[0][0]->path.string(), left[0][1]->path.string(), left[0][0]->name.string()));
  }
  const Input &one = *clashes[0][0], &other = *clashes[0][1];
  warnings.push_back(absl::StrFormat(
      "%d files would share their outputs' names, so those are longer: %s is written as %s, and %s "
      "as %s",
      renamed, one.path.string(), one.name.string(), other.path.string(), other.name.string()));
  return absl::OkStatus();
}

}  // namespace

bool HasLatentExtension(const fs::path& path) {
  return std::ranges::count(kExtensions, absl::AsciiStrToLower(path.extension().string())) > 0;
}

absl::StatusOr<InputList> ListInputs(const std::vector<std::string>& arguments) {
  std::vector<Input> inputs;
  std::set<fs::path> passed_over;
  for (const fs::path path : arguments) {
    if (path.empty()) return absl::InvalidArgumentError("an input's name is empty");
    if (std::error_code ignored; !fs::is_directory(path, ignored)) {
      inputs.push_back({path, path.stem()});
      continue;
    }
    const fs::path prefix =
        arguments.size() > 1 ? Absolute(path / "").parent_path().filename() : "";
    RETURN_IF_ERROR(Search(path, prefix, inputs, passed_over));
  }
  std::ranges::sort(inputs, {},
                    [](const Input& input) { return std::tie(input.path, input.name); });
  std::set<fs::path> seen;  // Patterns of a shell may overlap.
  std::erase_if(inputs,
                [&](const Input& input) { return !seen.insert(Absolute(input.path)).second; });

  const std::string extensions = absl::StrJoin(kExtensions, ", ");
  if (inputs.empty()) {
    return absl::NotFoundError(
        absl::StrFormat("no file in %s ends in %s; name the files themselves",
                        absl::StrJoin(arguments, " or "), extensions));
  }
  InputList list;
  if (!passed_over.empty()) {
    list.warnings.push_back(absl::StrFormat(
        "passing over what does not end in %s: %s%s", extensions, passed_over.begin()->string(),
        passed_over.size() > 1 ? absl::StrCat(" and ", passed_over.size() - 1, " more") : ""));
  }
  RETURN_IF_ERROR(TellApart(inputs, list.warnings));
  for (const Input& input : inputs) list.files[input.name] = input.path;
  return list;
}

}  // namespace vaestream::cli
