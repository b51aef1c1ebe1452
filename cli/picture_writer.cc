#include <png.h>
#include <sys/stat.h>

#include <cerrno>
#include <cstdio>
#include <string>
#include <utility>

#include "absl/strings/str_format.h"
#include "cli/frame_writer.h"

namespace vaestream::cli {
namespace {

// Each is false on failure, with the cause in errno.
using Encoder = bool (*)(const Video& video, std::string_view frame, std::FILE* file);

bool PutPng(const Video& video, std::string_view rgb, std::FILE* file) {
  // The decoder waits for this thread, so speed counts for more than size.
  png_image image{.version = PNG_IMAGE_VERSION,
                  .width = video.width,
                  .height = video.height,
                  .format = PNG_FORMAT_RGB,
                  .flags = PNG_IMAGE_FLAG_FAST};
  return png_image_write_to_stdio(&image, file, /*convert_to_8bit=*/0, rgb.data(),
                                  /*row_stride=*/0, /*colormap=*/nullptr) != 0;
}

bool PutAsItIs(const Video& /*video*/, std::string_view frame, std::FILE* file) {
  return std::fwrite(frame.data(), frame.size(), 1, file) == 1;
}

class PictureWriter final : public FrameWriter {
 public:
  PictureWriter(std::filesystem::path folder, const char* extension, Encoder encoder)
      : folder_(std::move(folder)), extension_(extension), encoder_(encoder) {}

  absl::Status Start(const Video& video) override {
    video_ = video;
    if (mkdir(folder_.c_str(), 0777) != 0) {
      return absl::ErrnoToStatus(errno, "cannot create the folder");
    }
    return absl::OkStatus();
  }

  absl::Status Write(std::string_view frame) override {
    const std::string name = absl::StrFormat("frame_%05d.%s", frames_++, extension_);
    errno = 0;
    if (std::FILE* file = std::fopen((folder_ / name).c_str(), "wbe")) {
      const bool written = encoder_(video_, frame, file);
      if (std::fclose(file) == 0 && written) return absl::OkStatus();
    }
    const int cause = errno != 0 ? errno : EIO;
    return absl::ErrnoToStatus(cause, "cannot write " + name);
  }

  absl::Status Finish() override { return absl::OkStatus(); }

 private:
  const std::filesystem::path folder_;
  const char* const extension_;
  const Encoder encoder_;
  Video video_;
  int64_t frames_ = 0;
};

}  // namespace

std::unique_ptr<FrameWriter> NewPngWriter(const std::filesystem::path& folder) {
  return std::make_unique<PictureWriter>(folder, "png", PutPng);
}

std::unique_ptr<FrameWriter> NewJpegWriter(const std::filesystem::path& folder) {
  return std::make_unique<PictureWriter>(folder, "jpg", PutAsItIs);
}

}  // namespace vaestream::cli
