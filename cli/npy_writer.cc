#include <array>
#include <cerrno>
#include <cstdio>
#include <utility>

#include "absl/status/status_macros.h"
#include "cli/frame_writer.h"
#include "formats/npy.h"

namespace vaestream::cli {
namespace {

class NpyWriter final : public FrameWriter {
 public:
  NpyWriter(std::filesystem::path path, std::string_view descr)
      : path_(std::move(path)), descr_(descr) {}
  ~NpyWriter() override {
    if (file_ != nullptr) std::fclose(file_);
  }

  absl::Status Start(const Video& video) override {
    shape_ = {0, video.height, video.width, 3};
    file_ = std::fopen(path_.c_str(), "wbe");
    if (file_ == nullptr) return absl::ErrnoToStatus(errno, "cannot create the file");
    return Put(NpyHeader(descr_, shape_));
  }

  absl::Status Write(std::string_view rgb) override {
    ++shape_[0];
    return Put(rgb);
  }

  absl::Status Finish() override {
    // Padding makes the header 128 bytes for any such shape, so it fits where the first one is.
    if (std::fseek(file_, 0, SEEK_SET) != 0) return Failure();
    RETURN_IF_ERROR(Put(NpyHeader(descr_, shape_)));
    return std::fclose(std::exchange(file_, nullptr)) == 0 ? absl::OkStatus() : Failure();
  }

 private:
  static absl::Status Failure() { return absl::ErrnoToStatus(errno, "cannot write the file"); }

  absl::Status Put(std::string_view bytes) {
    return std::fwrite(bytes.data(), bytes.size(), 1, file_) == 1 ? absl::OkStatus() : Failure();
  }

  const std::filesystem::path path_;
  const std::string_view descr_;
  std::array<int64_t, 4> shape_{};
  std::FILE* file_ = nullptr;
};

}  // namespace

std::unique_ptr<FrameWriter> NewNpyWriter(const std::filesystem::path& path, int bits) {
  return std::make_unique<NpyWriter>(path, bits == 8 ? "|u1" : bits == 16 ? "<f2" : "<f4");
}

}  // namespace vaestream::cli
