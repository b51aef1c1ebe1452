#include "cli/destination.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstdlib>
#include <tuple>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "formats/array.h"

namespace vaestream::cli {
namespace {

absl::StatusOr<Destination> ToStdout() {
  if (isatty(STDOUT_FILENO) != 0) {
    return absl::InvalidArgumentError(
        "-o - writes y4m video, and stdout is a terminal; pipe it to a player, or name a file");
  }
  // If it was closed, the input that is open for reading has taken its number.
  if (const int flags = fcntl(STDOUT_FILENO, F_GETFL);
      flags < 0 || (flags & O_ACCMODE) == O_RDONLY) {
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
  const int bits = options.bits.value_or(8);
  // Of a PNG. fp16 has too few digits to fill 16 bits.
  to.format = bits == 8 ? v1::PIXEL_FORMAT_RGB8 : v1::PIXEL_FORMAT_FLOAT32;
  switch (to.kind()) {
    case OutputKind::kNpy:
      if (bits == 16) to.format = v1::PIXEL_FORMAT_FLOAT16;
      to.writer = NewNpyWriter(path, bits);
      break;
    case OutputKind::kY4m:
      to.format = v1::PIXEL_FORMAT_YUV420P;
      to.writer = NewY4mWriter(path);
      break;
    case OutputKind::kFolder:
      if (options.jpeg) to.format = v1::PIXEL_FORMAT_JPEG;
      to.writer = options.jpeg ? NewJpegWriter(path) : NewPngWriter(path, bits);
      break;
    case OutputKind::kPng:
      to.writer = NewStillWriter(path, bits, options.frame.value_or(0));
      break;
    case OutputKind::kMp4: {
      to.format = v1::PIXEL_FORMAT_YUV420P;
      ASSIGN_OR_RETURN(to.writer, NewMp4Writer(path, options.crf.value_or(kDefaultCrf)));
      break;
    }
    case OutputKind::kMov: {
      to.format = v1::PIXEL_FORMAT_FLOAT32;
      ASSIGN_OR_RETURN(to.writer,
                       NewProResWriter(path, options.prores.value_or(ProResProfile::k422Hq)));
    }
  }
  return to;
}

}  // namespace

absl::Status CheckOptionsSuit(const OutputOptions& options, OutputKind kind,
                              std::string_view name) {
  using enum OutputKind;
  const auto refuse = [](const auto&... words) {
    return absl::InvalidArgumentError(absl::StrCat(words...));
  };
  if (options.jpeg && kind != kFolder) {
    return refuse("--jpeg writes a file for each frame, and ", name,
                  " is not a folder; name one, such as frames/");
  }
  const bool video = kind == kMp4 || kind == kMov || kind == kY4m;
  if (options.fps && !video) {
    return refuse(name, " keeps no frame rate; leave out --fps, or write .mp4, .mov or .y4m");
  }
  if (options.bits && (video || options.jpeg)) {
    return refuse(name, " has a fixed depth, of ", kind == kMov ? 10 : 8,
                  " bits; leave out --bits, or write PNGs or .npy");
  }
  if (const int bits = options.bits.value_or(8);
      bits != 8 && bits != 16 && (bits != 32 || kind != kNpy)) {
    return refuse("--bits is ", bits, "; a PNG has 8 or 16, and a .npy 8, 16 or 32");
  }
  for (const auto& [given, flag, its_kind, extension] :
       {std::tuple(options.crf.has_value(), "--crf", kMp4, ".mp4"),
        std::tuple(options.prores.has_value(), "--prores", kMov, ".mov"),
        std::tuple(options.frame.has_value(), "--frame", kPng, ".png")}) {
    if (!given || kind == its_kind) continue;
    return refuse(flag, " is for a ", extension, " file, which ", name, " is not; leave it out");
  }
  return absl::OkStatus();
}

absl::StatusOr<Destination> Destination::Open(const OutputOptions& options,
                                              const std::string& input) {
  ASSIGN_OR_RETURN(Destination to, options.name == "-" ? ToStdout() : ToPath(options, input));
  RETURN_IF_ERROR(CheckOptionsSuit(options, to.kind(), to.name));
  return to;
}

bool Destination::Takes(const v1::Opened& opened) const {
  if (format == v1::PIXEL_FORMAT_JPEG) return opened.format() == format;
  const int64_t shape[] = {opened.frame_height(), opened.frame_width(), 3};
  const int bits = format == v1::PIXEL_FORMAT_FLOAT32   ? 32
                   : format == v1::PIXEL_FORMAT_FLOAT16 ? 16
                   : format == v1::PIXEL_FORMAT_RGB8    ? 8
                                                        : 4;
  return opened.frame_bytes() == CheckedBytes(shape, bits).value_or(0) / 8;
}

}  // namespace vaestream::cli
