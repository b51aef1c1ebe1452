// Writes frames as an array, a video or pictures.
#ifndef VAESTREAM_CLI_FRAME_WRITER_H_
#define VAESTREAM_CLI_FRAME_WRITER_H_

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string_view>

#include "absl/status/statusor.h"
#include "cli/frame_rate.h"

namespace vaestream::cli {

struct Video {
  uint32_t height = 0;
  uint32_t width = 0;
  FrameRate rate;
};

// Call Start, Write for each frame, then Finish, and stop at the first error. A writer that has not
// finished leaves a partial output for the caller to remove; errors do not name the path.
class FrameWriter {
 public:
  virtual ~FrameWriter() = default;

  virtual absl::Status Start(const Video& video) = 0;

  // `frame` must be exactly one, in the protocol's pixel format that the writer takes.
  virtual absl::Status Write(std::string_view frame) = 0;

  virtual absl::Status Finish() = 0;

  // Makes a Write or Finish that waits on another process fail. For any thread, after Start.
  virtual void Cancel() {}
};

// RGB8, to uint8 [frames, height, width, 3].
std::unique_ptr<FrameWriter> NewNpyWriter(const std::filesystem::path& path);

// RGB8, to frame_00000.png onward, in a folder that Start makes.
std::unique_ptr<FrameWriter> NewPngWriter(const std::filesystem::path& folder);

// JPEG, to frame_00000.jpg onward, likewise.
std::unique_ptr<FrameWriter> NewJpegWriter(const std::filesystem::path& folder);

// YUV420P, to H.264 that is tagged as BT.709. NOT_FOUND unless ffmpeg is on PATH.
absl::StatusOr<std::unique_ptr<FrameWriter>> NewMp4Writer(const std::filesystem::path& path);

// YUV420P, to YUV4MPEG2 in a file, or on a descriptor that stays the caller's.
std::unique_ptr<FrameWriter> NewY4mWriter(const std::filesystem::path& path);
std::unique_ptr<FrameWriter> NewY4mWriter(int descriptor);

}  // namespace vaestream::cli

#endif  // VAESTREAM_CLI_FRAME_WRITER_H_
