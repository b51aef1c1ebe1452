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

// To an array [frames, height, width, 3]. `bits` is 8 for RGB8, 16 for FLOAT16 or 32 for FLOAT32.
std::unique_ptr<FrameWriter> NewNpyWriter(const std::filesystem::path& path, int bits = 8);

// To frame_00000.png onward, in a folder that Start makes. The pictures are tagged as sRGB. `bits`
// is 8 for RGB8, or 16 for FLOAT32.
std::unique_ptr<FrameWriter> NewPngWriter(const std::filesystem::path& folder, int bits = 8);

// The same, but only the frame that is written after `skipped` others, to one file.
std::unique_ptr<FrameWriter> NewStillWriter(const std::filesystem::path& path, int bits,
                                            int64_t skipped);

// JPEG, to frame_00000.jpg onward, in a folder that Start makes.
std::unique_ptr<FrameWriter> NewJpegWriter(const std::filesystem::path& folder);

inline constexpr int kDefaultCrf = 17;

// YUV420P, to H.264 that is tagged as BT.709. `crf` is x264's constant rate factor. NOT_FOUND
// unless ffmpeg is on PATH.
absl::StatusOr<std::unique_ptr<FrameWriter>> NewMp4Writer(const std::filesystem::path& path,
                                                          int crf = kDefaultCrf);

enum class ProResProfile : uint8_t { k422Hq, k4444 };

// FLOAT32, to ProRes of 10 bits in a QuickTime file, likewise.
absl::StatusOr<std::unique_ptr<FrameWriter>> NewProResWriter(const std::filesystem::path& path,
                                                             ProResProfile profile);

// YUV420P, to YUV4MPEG2 in a file, or on a descriptor that stays the caller's.
std::unique_ptr<FrameWriter> NewY4mWriter(const std::filesystem::path& path);
std::unique_ptr<FrameWriter> NewY4mWriter(int descriptor);

}  // namespace vaestream::cli

#endif  // VAESTREAM_CLI_FRAME_WRITER_H_
