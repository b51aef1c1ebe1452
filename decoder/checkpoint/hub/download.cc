#include "decoder/checkpoint/hub/download.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <cstdio>
#include <random>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/log/log.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "decoder/checkpoint/hasher.h"
#include "decoder/checkpoint/hub/http.h"
#include "decoder/checkpoint/hub/reference.h"
#include "formats/mapped_file.h"

namespace vaestream::hub {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kIncomplete = ".incomplete";

// One line that rewrites itself on a terminal, and a line now and then in a log.
class Progress {
 public:
  Progress(const RemoteFile& file, bool wanted) : file_(file), wanted_(wanted) {}

  void Update(int64_t bytes) {
    constexpr int64_t kWorthShowing = 100'000;  // More than a config.json.
    if (bytes < kWorthShowing || absl::Now() < next_) return;
    next_ = absl::Now() + (terminal_ ? absl::Milliseconds(200) : absl::Seconds(10));
    shown_ = true;
    Print(bytes, terminal_ ? "" : "\n");
  }

  void Finish(int64_t bytes) const {
    if (shown_) Print(bytes, "\n");
  }

 private:
  void Print(int64_t bytes, std::string_view end) const {
    if (!wanted_) return;
    absl::FPrintF(stderr, "%sFetching %s: %.1f%s MB%s", terminal_ ? "\r" : "", file_.label,
                  bytes / 1e6, file_.size ? absl::StrFormat(" of %.1f", *file_.size / 1e6) : "",
                  end);
  }

  const RemoteFile& file_;
  const bool wanted_;
  const bool terminal_ = isatty(STDERR_FILENO) != 0;
  bool shown_ = false;
  absl::Time next_ = absl::InfinitePast();
};

// The file that grows, open for appending.
class Partial {
 public:
  Partial(const Settings& settings, const RemoteFile& file, std::string path, int fd)
      : settings_(settings), file_(file), path_(std::move(path)), fd_(fd) {}

  absl::Status Complete() {
    const bool resumed = size_ > 0;
    RETURN_IF_ERROR(FetchRest());
    absl::Status status = Verify();
    if (!absl::IsDataLoss(status)) return status;
    RETURN_IF_ERROR(Discard());
    // The fault may lie in what an earlier run left.
    return resumed ? Complete() : status;
  }

 private:
  // Gives up only after several tries that came no further than the best before them.
  absl::Status FetchRest() {
    const absl::Cleanup finish = [&] { progress_.Finish(size_); };
    absl::Status status;
    int64_t furthest = 0;
    do {
      furthest = size_;
      status = Retry([&] { return Request(); });
    } while (absl::IsUnavailable(status) && size_ > furthest);
    return status;
  }

  absl::Status Request() {
    if (file_.size && size_ >= *file_.size) return absl::OkStatus();
    bool first = true;
    ASSIGN_OR_RETURN(const Response response,
                     Get(settings_, file_.path, size_,
                         [&](const Response& head, std::string_view piece) -> absl::Status {
                           if (std::exchange(first, false) && head.code != 206) {
                             RETURN_IF_ERROR(Discard());
                           }
                           return Append(piece);
                         }));
    constexpr int kNothingPastOffset = 416;
    if (response.code == kNothingPastOffset) return absl::OkStatus();
    RETURN_IF_ERROR(response.Status());
    if (!file_.size || size_ == *file_.size) return absl::OkStatus();
    return absl::UnavailableError(
        absl::StrCat("the transfer ended after ", size_, " of ", *file_.size, " bytes"));
  }

  absl::Status Append(std::string_view piece) {
    if (file_.size && size_ + std::ssize(piece) > *file_.size) {
      return absl::DataLossError(
          absl::StrCat("the hub sends more than the ", *file_.size, " bytes that it announced"));
    }
    while (!piece.empty()) {
      const ssize_t written = write(fd_, piece.data(), piece.size());
      if (written < 0) return absl::ErrnoToStatus(errno, path_);
      piece.remove_prefix(written);
      size_ += written;
    }
    progress_.Update(size_);
    return absl::OkStatus();
  }

  absl::Status Discard() {
    size_ = 0;
    return ftruncate(fd_, 0) == 0 ? absl::OkStatus() : absl::ErrnoToStatus(errno, path_);
  }

  absl::Status Verify() const {
    const bool large = IsHex(file_.etag, 64);
    if (!large && !IsHex(file_.etag, 40)) {
      LOG(WARNING) << "The hub gives no digest for " << file_.label << ", so it goes unchecked";
      return absl::OkStatus();
    }
    ASSIGN_OR_RETURN(const MappedFile mapped, MappedFile::Open(path_));
    Hasher hasher(large ? EVP_sha256() : EVP_sha1());
    const std::string git_header = absl::StrCat("blob ", size_);
    if (!large) hasher.Add(git_header.c_str(), git_header.size() + 1);
    hasher.Add(mapped.bytes().data(), mapped.bytes().size());
    const std::string digest = std::move(hasher).Hex();
    if (digest == file_.etag) return absl::OkStatus();
    return absl::DataLossError(absl::StrCat("the download has the digest ", digest, ", not ",
                                            file_.etag, "; it was discarded, so try again"));
  }

  const Settings& settings_;
  const RemoteFile& file_;
  const std::string path_;
  const int fd_;
  int64_t size_ = lseek(fd_, 0, SEEK_END);
  Progress progress_{file_, settings_.progress};
};

// The unfinished downloads of `target`, by any process.
std::vector<fs::path> PartialsOf(const fs::path& target) {
  std::vector<fs::path> found;
  std::error_code error;
  for (fs::directory_iterator at(target.parent_path(), error), end; !error && at != end;
       at.increment(error)) {
    const std::string& name = at->path().native();
    if (name.starts_with(target.native() + ".") && name.ends_with(kIncomplete)) {
      found.push_back(at->path());
    }
  }
  return found;
}

// Starts `own` with the longest of the others, if it can. One that has been written to lately may
// be another process's, since a lock cannot tell on every file system, and so is only copied.
void Inherit(const fs::path& target, const fs::path& own) {
  fs::path longest;
  uintmax_t most = 0;
  std::error_code error;
  for (const fs::path& partial : PartialsOf(target)) {
    if (const uintmax_t size = fs::file_size(partial, error); !error && size > most) {
      longest = partial;
      most = size;
    }
  }
  if (longest.empty()) return;
  const fs::file_time_type lately = fs::file_time_type::clock::now() - std::chrono::minutes(15);
  if (longest == target.native() + std::string(kIncomplete) ||
      fs::last_write_time(longest, error) < lately) {
    fs::rename(longest, own, error);
  } else {
    fs::copy_file(longest, own, error);
  }
}

absl::Status DownloadThrough(const Settings& settings, const RemoteFile& file,
                             const std::string& path, const fs::path& target) {
  const int fd = open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
  if (fd < 0) return absl::ErrnoToStatus(errno, path);
  const absl::Cleanup closer = [fd] { close(fd); };
  RETURN_IF_ERROR(Partial(settings, file, path, fd).Complete());
  // Nothing checks the file again, so a power cut must not leave its name without its bytes.
  if (fsync(fd) != 0 || rename(path.c_str(), target.c_str()) != 0) {
    return absl::ErrnoToStatus(errno, path);
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status Download(const Settings& settings, const RemoteFile& file, const fs::path& target) {
  const std::string own = absl::StrCat(target.native(), ".", std::random_device()(), kIncomplete);
  Inherit(target, own);
  absl::Status status = DownloadThrough(settings, file, own, target);
  std::error_code ignored;
  // Another process may have finished first, and removed this one's file.
  if (!fs::exists(target, ignored)) {
    fs::rename(own, absl::StrCat(target.native(), kIncomplete), ignored);
    return status;
  }
  for (const fs::path& partial : PartialsOf(target)) fs::remove(partial, ignored);
  return absl::OkStatus();
}

}  // namespace vaestream::hub
