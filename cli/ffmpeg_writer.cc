#include <spawn.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <functional>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "cli/deep_pixels.h"
#include "cli/frame_writer.h"

namespace vaestream::cli {
namespace {

// The frames are BT.709 already, so this only tags them.
constexpr std::string_view kColourTags =
    "-vf setparams=colorspace=bt709:color_primaries=bt709:color_trc=bt709:range=tv";

struct Encoding {
  std::string_view extension;
  std::string_view pixel_format;  // Of what ffmpeg is sent.
  std::string arguments;          // For ffmpeg's output, with spaces between them.
  // Makes that pixel format from a frame. Null if the frames have it already.
  std::function<std::vector<uint16_t>(const Video&, std::string_view frame)> convert;
};

class FfmpegWriter final : public FrameWriter {
 public:
  FfmpegWriter(std::string ffmpeg, std::string path, Encoding encoding)
      : ffmpeg_(std::move(ffmpeg)), path_(std::move(path)), encoding_(std::move(encoding)) {}

  ~FfmpegWriter() override {
    Cancel();
    if (pid_ > 0) TEMP_FAILURE_RETRY(waitpid(pid_, nullptr, 0));
    if (input_ >= 0) close(input_);
    if (log_ >= 0) close(log_);
  }

  absl::Status Start(const Video& video) override {
    video_ = video;
    std::vector<std::string> words = absl::StrSplit(
        absl::StrFormat("ffmpeg -nostdin -loglevel error -f rawvideo -pixel_format %s -video_size "
                        "%dx%d -framerate %d/%d -i pipe:0 %s %s",
                        encoding_.pixel_format, video.width, video.height, video.rate.frames,
                        video.rate.seconds, kColourTags, encoding_.arguments),
        ' ');
    // With the prefix, no name is taken for an option or a protocol.
    words.push_back("file:" + path_);
    std::vector<char*> argv(words.size() + 1);
    std::ranges::transform(words, argv.begin(), [](std::string& word) { return word.data(); });

    // A socket, unlike a pipe, can be written without the risk of SIGPIPE.
    int ends[2];
    log_ = memfd_create("ffmpeg", MFD_CLOEXEC);
    if (log_ < 0 || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) {
      return absl::ErrnoToStatus(errno, "cannot run ffmpeg");
    }
    input_ = ends[0];
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, log_, STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, log_, STDERR_FILENO);
    pid_t pid = 0;
    const int error = posix_spawn(&pid, ffmpeg_.c_str(), &actions, nullptr, argv.data(), environ);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    if (error != 0) return absl::ErrnoToStatus(error, absl::StrCat("cannot run ", ffmpeg_));
    pid_ = pid;
    return absl::OkStatus();
  }

  absl::Status Write(std::string_view frame) override {
    std::vector<uint16_t> converted;
    if (encoding_.convert) {
      converted = encoding_.convert(video_, frame);
      frame = {reinterpret_cast<const char*>(converted.data()), 2 * converted.size()};
    }
    while (!frame.empty()) {
      const ssize_t sent =
          TEMP_FAILURE_RETRY(send(input_, frame.data(), frame.size(), MSG_NOSIGNAL));
      if (sent < 0) {
        RETURN_IF_ERROR(Finish());
        return absl::InternalError(absl::StrCat(ffmpeg_, " ended before the last frame"));
      }
      frame.remove_prefix(sent);
    }
    return absl::OkStatus();
  }

  absl::Status Finish() override {
    shutdown(input_, SHUT_WR);
    // Only the destructor reaps the child, so Cancel cannot hit a process that has reused its id.
    siginfo_t end{};
    if (TEMP_FAILURE_RETRY(waitid(P_PID, pid_, &end, WEXITED | WNOWAIT)) != 0) {
      return absl::ErrnoToStatus(errno, "cannot wait for ffmpeg");
    }
    if (end.si_code == CLD_EXITED && end.si_status == 0) return absl::OkStatus();
    std::string log(1000, '\0');
    log.resize(std::max<ssize_t>(pread(log_, log.data(), log.size(), 0), 0));
    absl::StripAsciiWhitespace(&log);
    return absl::InternalError(absl::StrCat(
        ffmpeg_, end.si_code == CLD_EXITED ? " failed with status " : " was killed by signal ",
        end.si_status, log.empty() ? "" : ": ", log));
  }

  void Cancel() override {
    if (pid_ <= 0) return;
    kill(pid_, SIGKILL);
    shutdown(input_, SHUT_RDWR);  // If ffmpeg is a wrapper script, its child holds the other end.
  }

 private:
  const std::string ffmpeg_;
  const std::string path_;
  const Encoding encoding_;
  Video video_;
  pid_t pid_ = 0;
  int input_ = -1;
  int log_ = -1;
};

absl::StatusOr<std::unique_ptr<FrameWriter>> NewFfmpegWriter(const std::filesystem::path& path,
                                                             const Encoding& encoding) {
  // Searching now, rather than in Start, reports a missing ffmpeg before a model is loaded.
  const char* folders = std::getenv("PATH");
  for (const std::string_view folder : absl::StrSplit(folders != nullptr ? folders : "", ':')) {
    const std::filesystem::path ffmpeg = std::filesystem::path(folder) / "ffmpeg";
    std::error_code ignored;
    if (!folder.empty() && is_regular_file(ffmpeg, ignored) && access(ffmpeg.c_str(), X_OK) == 0) {
      return std::make_unique<FfmpegWriter>(ffmpeg, path, encoding);
    }
  }
  return absl::NotFoundError(absl::StrCat(
      "writing ", encoding.extension,
      " needs ffmpeg, which is not on PATH; install it, or write .y4m, .npy or a folder"));
}

}  // namespace

absl::StatusOr<std::unique_ptr<FrameWriter>> NewMp4Writer(const std::filesystem::path& path,
                                                          int crf) {
  // H.264 sites chroma left by default, as the frames do.
  return NewFfmpegWriter(
      path,
      {".mp4", "yuv420p", absl::StrCat("-c:v libx264 -crf ", crf, " -movflags +faststart -f mp4")});
}

absl::StatusOr<std::unique_ptr<FrameWriter>> NewProResWriter(const std::filesystem::path& path,
                                                             ProResProfile profile) {
  const bool halve_chroma = profile == ProResProfile::k422Hq;
  return NewFfmpegWriter(path,
                         {".mov", halve_chroma ? "yuv422p10le" : "yuv444p10le",
                          absl::StrCat("-c:v prores_ks -profile:v ", halve_chroma ? "hq" : "4444",
                                       " -movflags +write_colr -f mov"),
                          [halve_chroma](const Video& video, std::string_view frame) {
                            return ToYuv10(frame, video.width, halve_chroma);
                          }});
}

}  // namespace vaestream::cli
