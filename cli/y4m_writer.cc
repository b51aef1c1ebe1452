#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <climits>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_format.h"
#include "cli/frame_writer.h"

namespace vaestream::cli {
namespace {

class Y4mWriter final : public FrameWriter {
 public:
  explicit Y4mWriter(std::filesystem::path path) : path_(std::move(path)) {}
  explicit Y4mWriter(int borrowed) : borrowed_(borrowed) {}
  ~Y4mWriter() override {
    if (file_ >= 0) close(file_);
  }

  absl::Status Start(const Video& video) override {
    file_ = path_.empty() ? fcntl(borrowed_, F_DUPFD_CLOEXEC, 0)
                          : open(path_.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    struct stat facts{};
    if (file_ < 0 || fstat(file_, &facts) != 0) return Failure();
    // A pipe that polls as writable takes this much without blocking, so Cancel is always noticed.
    piece_bytes_ = S_ISREG(facts.st_mode) ? SIZE_MAX : PIPE_BUF;
    // "mpeg2" is the format's name for chroma sited left. It has no field for the matrix.
    return Put(absl::StrFormat("YUV4MPEG2 W%d H%d F%d:%d Ip A1:1 C420mpeg2 XCOLORRANGE=LIMITED\n",
                               video.width, video.height, video.rate.frames, video.rate.seconds));
  }

  absl::Status Write(std::string_view frame) override {
    RETURN_IF_ERROR(Put("FRAME\n"));
    return Put(frame);
  }

  absl::Status Finish() override {
    return close(std::exchange(file_, -1)) == 0 ? absl::OkStatus() : Failure();
  }

  void Cancel() override { cancelled_ = true; }

 private:
  static absl::Status Failure() { return absl::ErrnoToStatus(errno, "cannot write the video"); }

  absl::Status Put(std::string_view bytes) {
    constexpr int kPollMs = 50;
    while (!bytes.empty()) {
      if (cancelled_) return absl::CancelledError("the output was cancelled");
      pollfd room = {.fd = file_, .events = POLLOUT};
      if (poll(&room, 1, kPollMs) <= 0) continue;
      const ssize_t written = write(file_, bytes.data(), std::min(bytes.size(), piece_bytes_));
      if (written < 0 && errno != EINTR && errno != EAGAIN) return Failure();
      bytes.remove_prefix(std::max<ssize_t>(written, 0));
    }
    return absl::OkStatus();
  }

  const std::filesystem::path path_;
  const int borrowed_ = -1;
  int file_ = -1;
  size_t piece_bytes_ = 0;
  std::atomic<bool> cancelled_ = false;
};

}  // namespace

std::unique_ptr<FrameWriter> NewY4mWriter(const std::filesystem::path& path) {
  return std::make_unique<Y4mWriter>(path);
}

std::unique_ptr<FrameWriter> NewY4mWriter(int descriptor) {
  return std::make_unique<Y4mWriter>(descriptor);
}

}  // namespace vaestream::cli
