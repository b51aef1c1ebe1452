#include "cli/output_folder.h"

#include <set>
#include <system_error>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "cli/signal_guard.h"

namespace vaestream::cli {
namespace {

namespace fs = std::filesystem;

// Empty if `path` cannot be resolved, which whoever opens it will report.
fs::path Resolved(const fs::path& path) {
  std::error_code ignored;
  return fs::weakly_canonical(fs::absolute(path), ignored);
}

}  // namespace

absl::StatusOr<OutputFolder> OutputFolder::Create(const OutputOptions& output,
                                                  const ManyOptions& options,
                                                  const InputList& inputs) {
  std::error_code error;
  const bool named_like_a_file = KindOfExtension(fs::path(output.name).extension()).has_value();
  if (output.name.empty() || output.name == "-" ||
      (named_like_a_file && !fs::is_directory(output.name, error))) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "-o is \"%s\", and each clip needs an output of its own; name a folder, such as videos/, "
        "and give the kind of file with --format",
        output.name));
  }
  if (output.jpeg && options.format) {
    return absl::InvalidArgumentError(absl::StrCat(
        "--jpeg writes folders of JPEGs, and --format is ", *options.format, "; leave one out"));
  }
  OutputFolder folder(output.name, options.format.value_or(output.jpeg ? "jpeg" : "mp4"));
  RETURN_IF_ERROR(
      CheckOptionsSuit(output, KindOfExtension("." + folder.format_).value_or(OutputKind::kFolder),
                       output.jpeg ? "a JPEG" : "--format " + folder.format_));
  RETURN_IF_ERROR(folder.CheckNothingIsReplaced(options, inputs));

  fs::create_directories(folder.root_, error);
  if (error) return absl::ErrnoToStatus(error.value(), "cannot make the folder " + output.name);
  // Nothing is ever written under this name.
  OutputOptions trial = output;
  trial.name = folder.PathOf(".trial", /*still=*/true);
  const SignalGuard signals;
  RETURN_IF_ERROR(Destination::Open(trial, "").status());
  RETURN_IF_ERROR(signals.status());
  return folder;
}

fs::path OutputFolder::PathOf(const fs::path& name, bool still) const {
  if (format_ == "jpeg" || (format_ == "png" && !still)) return root_ / name / "";
  return (root_ / name).concat("." + format_);
}

bool OutputFolder::Has(const fs::path& name) const {
  std::error_code ignored;
  const fs::path path = PathOf(name, /*still=*/false);
  const fs::path first_frame = path / (format_ == "jpeg" ? "frame_00000.jpg" : "frame_00000.png");
  return fs::is_regular_file(PathOf(name, /*still=*/true), ignored) ||
         (!path.has_filename() && fs::is_regular_file(first_frame, ignored));
}

absl::Status OutputFolder::CheckNothingIsReplaced(const ManyOptions& options,
                                                  const InputList& inputs) const {
  for (const std::string& input : options.inputs) {
    const fs::path below = Resolved(root_).lexically_relative(Resolved(input));
    if (format_ != "npy" || below.empty() || *below.begin() == "..") continue;
    return absl::InvalidArgumentError(absl::StrFormat(
        "-o %s lies in %s, where .npy files are taken for latents; name a folder outside it",
        root_.string(), input));
  }
  std::set<fs::path> read;
  for (const auto& [name, path] : inputs.files) read.insert(Resolved(path));
  read.erase(fs::path());
  for (const auto& [name, path] : inputs.files) {
    if (const fs::path output = PathOf(name, /*still=*/true); read.contains(Resolved(output))) {
      return absl::InvalidArgumentError(
          absl::StrFormat("the output of %s would replace the input %s; name another folder",
                          path.string(), output.string()));
    }
    if (PathOf(name, /*still=*/false).has_filename()) continue;
    for (fs::path above = name.parent_path(); !above.empty(); above = above.parent_path()) {
      if (!inputs.files.contains(above)) continue;
      return absl::InvalidArgumentError(absl::StrFormat(
          "the output of %s would lie among the pictures of %s; rename one, or decode them to "
          "different folders",
          path.string(), inputs.files.at(above).string()));
    }
  }
  return absl::OkStatus();
}

}  // namespace vaestream::cli
