#include <png.h>
#include <sys/stat.h>

#include <cerrno>
#include <cstdio>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "cli/deep_pixels.h"
#include "cli/frame_writer.h"

namespace vaestream::cli {
namespace {

// Each is false on failure, with the cause in errno.
using Encoder = bool (*)(const Video& video, std::string_view frame, std::FILE* file);

// libpng's simplified interface would tag 16 bits as linear light, which these are not. An error
// leaves this function by longjmp, so nothing in it may have a destructor.
bool PutPngRows(const Video& video, int bits, const void* rgb, std::FILE* file) {
  const auto fail = [](png_structp png, const char* /*message*/) { png_longjmp(png, 1); };
  png_structp png = png_create_write_struct(PNG_LIBPNG_VER_STRING, nullptr, fail, nullptr);
  png_infop info = png_create_info_struct(png);
  if (info == nullptr) {
    png_destroy_write_struct(&png, nullptr);
    return false;
  }
  if (setjmp(png_jmpbuf(png)) != 0) {
    png_destroy_write_struct(&png, &info);
    return false;
  }
  png_init_io(png, file);
  png_set_IHDR(png, info, video.width, video.height, bits, PNG_COLOR_TYPE_RGB, PNG_INTERLACE_NONE,
               PNG_COMPRESSION_TYPE_BASE, PNG_FILTER_TYPE_BASE);
  png_set_sRGB(png, info, PNG_sRGB_INTENT_PERCEPTUAL);
  // The decoder waits for this thread, so speed counts for more than size.
  png_set_filter(png, PNG_FILTER_TYPE_BASE, PNG_NO_FILTERS);
  png_set_compression_level(png, 3);
  png_write_info(png, info);
  png_set_swap(png);  // PNG is big-endian.
  for (size_t y = 0; y < video.height; ++y) {
    png_write_row(png, static_cast<png_const_bytep>(rgb) + y * video.width * 3 * bits / 8);
  }
  png_write_end(png, info);
  png_destroy_write_struct(&png, &info);
  return true;
}

bool PutPng8(const Video& video, std::string_view rgb, std::FILE* file) {
  return PutPngRows(video, 8, rgb.data(), file);
}

bool PutPng16(const Video& video, std::string_view floats, std::FILE* file) {
  return PutPngRows(video, 16, ToRgb16(floats).data(), file);
}

Encoder PngEncoder(int bits) { return bits == 16 ? PutPng16 : PutPng8; }

bool PutAsItIs(const Video& /*video*/, std::string_view frame, std::FILE* file) {
  return std::fwrite(frame.data(), frame.size(), 1, file) == 1;
}

// `name` is for the message.
absl::Status WritePicture(const std::filesystem::path& path, std::string_view name, Encoder encoder,
                          const Video& video, std::string_view frame) {
  errno = 0;
  if (std::FILE* file = std::fopen(path.c_str(), "wbe")) {
    const bool written = encoder(video, frame, file);
    if (std::fclose(file) == 0 && written) return absl::OkStatus();
  }
  const int cause = errno != 0 ? errno : EIO;
  return absl::ErrnoToStatus(cause, absl::StrCat("cannot write ", name));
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
    return WritePicture(folder_ / name, name, encoder_, video_, frame);
  }

  absl::Status Finish() override { return absl::OkStatus(); }

 private:
  const std::filesystem::path folder_;
  const char* const extension_;
  const Encoder encoder_;
  Video video_;
  int64_t frames_ = 0;
};

class StillWriter final : public FrameWriter {
 public:
  StillWriter(std::filesystem::path path, Encoder encoder, int64_t skipped)
      : path_(std::move(path)), encoder_(encoder), skipped_(skipped) {}

  absl::Status Start(const Video& video) override {
    video_ = video;
    return absl::OkStatus();
  }

  absl::Status Write(std::string_view frame) override {
    if (frames_++ != skipped_) return absl::OkStatus();
    return WritePicture(path_, "the picture", encoder_, video_, frame);
  }

  absl::Status Finish() override {
    if (frames_ > skipped_) return absl::OkStatus();
    return absl::InvalidArgumentError(absl::StrFormat(
        "--frame is %d; it must be from 0 to %d, the last frame", skipped_, frames_ - 1));
  }

 private:
  const std::filesystem::path path_;
  const Encoder encoder_;
  const int64_t skipped_;
  Video video_;
  int64_t frames_ = 0;
};

}  // namespace

std::unique_ptr<FrameWriter> NewPngWriter(const std::filesystem::path& folder, int bits) {
  return std::make_unique<PictureWriter>(folder, "png", PngEncoder(bits));
}

std::unique_ptr<FrameWriter> NewStillWriter(const std::filesystem::path& path, int bits,
                                            int64_t skipped) {
  return std::make_unique<StillWriter>(path, PngEncoder(bits), skipped);
}

std::unique_ptr<FrameWriter> NewJpegWriter(const std::filesystem::path& folder) {
  return std::make_unique<PictureWriter>(folder, "jpg", PutAsItIs);
}

}  // namespace vaestream::cli
