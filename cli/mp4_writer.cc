#include <spawn.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "cli/frame_writer.h"

namespace vaestream::cli {
namespace {

// The frames are BT.709 already, so this only tags them. H.264 sites chroma left by default.
constexpr std::string_view kEncoding =
    "-vf setparams=colorspace=bt709:color_primaries=bt709:color_trc=bt709:range=tv "
    "-c:v libx264 -crf 17 -movflags +faststart -f mp4";

class Mp4Writer final : public FrameWriter {
 public:
  Mp4Writer(std::string ffmpeg, std::string path)
      : ffmpeg_(std::move(ffmpeg)), path_(std::move(path)) {}

  ~Mp4Writer() override {
    Cancel();
    if (pid_ > 0) TEMP_FAILURE_RETRY(waitpid(pid_, nullptr, 0));
    if (input_ >= 0) close(input_);
    if (log_ >= 0) close(log_);
  }

  absl::Status Start(const Video& video) override {
    std::vector<std::string> words = absl::StrSplit(
        absl::StrCat(
            "ffmpeg -nostdin -loglevel error -f rawvideo -pixel_format yuv420p -video_size ",
            video.width, "x", video.height, " -framerate ", video.rate.frames, "/",
            video.rate.seconds, " -i pipe:0 ", kEncoding),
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
  pid_t pid_ = 0;
  int input_ = -1;
  int log_ = -1;
};

}  // namespace

absl::StatusOr<std::unique_ptr<FrameWriter>> NewMp4Writer(const std::filesystem::path& path) {
  // Searching now, rather than in Start, reports a missing ffmpeg before a model is loaded.
  const char* folders = std::getenv("PATH");
  for (const std::string_view folder : absl::StrSplit(folders != nullptr ? folders : "", ':')) {
    const std::filesystem::path ffmpeg = std::filesystem::path(folder) / "ffmpeg";
    std::error_code ignored;
    if (!folder.empty() && is_regular_file(ffmpeg, ignored) && access(ffmpeg.c_str(), X_OK) == 0) {
      return std::make_unique<Mp4Writer>(ffmpeg, path);
    }
  }
  return absl::NotFoundError(
      "writing .mp4 needs ffmpeg, which is not on PATH; install it, or write .y4m, .npy or a "
      "folder");
}

}  // namespace vaestream::cli
