#include "cli/destination.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstdlib>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"

namespace vaestream::cli {
namespace {

absl::StatusOr<Destination> ToStdout() {
  if (isatty(STDOUT_FILENO) != 0) {
    return absl::InvalidArgumentError(
        "-o - writes y4m video, and stdout is a terminal; pipe it to a player, or name a file");
  }
  // Else the video would go to whatever is opened next.
  if (fcntl(STDOUT_FILENO, F_GETFD) < 0) {
    return absl::InvalidArgumentError("-o - writes to stdout, which is closed; name a file");
  }
  const char* temporary = std::getenv("TMPDIR");
  return Destination{.name = "stdout",
                     .format = v1::PIXEL_FORMAT_YUV420P,
                     .spool_folder = temporary != nullptr ? temporary : "/tmp",
                     .writer = NewY4mWriter(STDOUT_FILENO)};
}

absl::StatusOr<Destination> ToPath(const OutputOptions& options, const std::string& input) {
  Destination to = {.name = options.name};
  ASSIGN_OR_RETURN(to.staged, StagedOutput::Create(options.name, input));
  const std::filesystem::path path = to.staged->path();
  to.spool_folder = path.parent_path();
  switch (to.staged->kind()) {
    case OutputKind::kNpy:
      to.writer = NewNpyWriter(path);
      break;
    case OutputKind::kY4m:
      to.format = v1::PIXEL_FORMAT_YUV420P;
      to.writer = NewY4mWriter(path);
      break;
    case OutputKind::kFolder:
      if (options.jpeg) to.format = v1::PIXEL_FORMAT_JPEG;
      to.writer = options.jpeg ? NewJpegWriter(path) : NewPngWriter(path);
      break;
    case OutputKind::kMp4: {
      to.format = v1::PIXEL_FORMAT_YUV420P;
      ASSIGN_OR_RETURN(to.writer, NewMp4Writer(path));
    }
  }
  return to;
}

}  // namespace

absl::StatusOr<Destination> Destination::Open(const OutputOptions& options,
                                              const std::string& input) {
  ASSIGN_OR_RETURN(Destination to, options.name == "-" ? ToStdout() : ToPath(options, input));
  if (options.jpeg && to.format != v1::PIXEL_FORMAT_JPEG) {
    return absl::InvalidArgumentError(absl::StrCat("--jpeg writes a file for each frame, and ",
                                                   to.name,
                                                   " is not a folder; name one, such as frames/"));
  }
  if (options.fps && to.format != v1::PIXEL_FORMAT_YUV420P) {
    return absl::InvalidArgumentError(
        absl::StrCat(to.name, " keeps no frame rate; leave out --fps, or write .mp4 or .y4m"));
  }
  return to;
}

}  // namespace vaestream::cli
