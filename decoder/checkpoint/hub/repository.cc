#include "decoder/checkpoint/hub/repository.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <fstream>
#include <random>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/log/log.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "decoder/checkpoint/hub/http.h"
#include "formats/array.h"

namespace vaestream::hub {
namespace {

namespace fs = std::filesystem;

constexpr size_t kCommitDigits = 40;

bool Exists(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

absl::Status MakeParent(const fs::path& path) {
  std::error_code error;
  fs::create_directories(path.parent_path(), error);
  if (!error) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat("cannot create ", path.parent_path().native(), ": ", error.message(),
                   "; set HF_HUB_CACHE to a folder that can be written"));
}

// For notes that only save requests: a cache that is read-only does without them.
void TryToWrite(const fs::path& path, std::string_view text) {
  if (!MakeParent(path).ok()) return;
  const fs::path draft = absl::StrCat(path.native(), ".", std::random_device()(), ".tmp");
  std::error_code ignored;
  if ((std::ofstream(draft) << text << std::flush).good()) fs::rename(draft, path, ignored);
  fs::remove(draft, ignored);
}

}  // namespace

Repository::Repository(const Reference& reference, Settings settings)
    : reference_(reference),
      settings_(std::move(settings)),
      folder_(settings_.cache /
              ("models--" + absl::StrReplaceAll(reference.repository, {{"/", "--"}}))) {
  if (IsHex(reference_.revision, kCommitDigits)) commit_ = reference_.revision;
  if (settings_.offline) GoOffline(absl::FailedPreconditionError("HF_HUB_OFFLINE is set"));
}

absl::StatusOr<bool> Repository::Has(const std::string& file) {
  if (!IsPlainPath(file)) {
    return absl::InvalidArgumentError(absl::StrCat(Quoted(file), " is not a path in a repository"));
  }
  if (remote_.contains(file)) return true;
  if (!commit_.empty()) {
    if (Exists(folder_ / "snapshots" / commit_ / file)) return true;
    if (Exists(folder_ / ".no_exist" / commit_ / file)) return false;
  }
  if (!offline_.ok()) return false;

  const bool can_fall_back = remote_.empty() && !CachedCommit().empty() &&
                             (commit_.empty() || commit_ == reference_.revision);
  const absl::Status status = can_fall_back ? Ask(file) : Retry([&] { return Ask(file); });
  if (status.ok()) return remote_.contains(file);
  if (!can_fall_back) {
    return absl::Status(status.code(), absl::StrCat(Label(file), ": ", status.message()));
  }
  LOG(WARNING) << "Using the cached " << reference_.repository << ": " << status.message();
  GoOffline(status);
  return Has(file);
}

absl::StatusOr<std::string> Repository::Fetch(const std::string& file) {
  ASSIGN_OR_RETURN(const bool has, Has(file));
  if (!has) {
    RETURN_IF_ERROR(offline_);
    return absl::NotFoundError(absl::StrCat(reference_.repository, " has no file ", file));
  }
  std::string link = folder_ / "snapshots" / commit_ / file;
  if (!Exists(link)) {
    RETURN_IF_ERROR(Store(remote_[file], link)).SetPrepend() << Label(file) << ": ";
  }
  return link;
}

void Repository::RememberRevision() const {
  if (!commit_.empty() && commit_ != reference_.revision && commit_ != CachedCommit()) {
    TryToWrite(folder_ / "refs" / reference_.revision, commit_);
  }
}

std::string Repository::Label(const std::string& file) const {
  return absl::StrCat(reference_.repository, ":", file);
}

std::string Repository::UrlPath(const std::string& file) const {
  return absl::StrCat("/", reference_.repository, "/resolve/",
                      commit_.empty() ? Escape(reference_.revision) : commit_, "/",
                      Escape(file, "/"));
}

std::string Repository::CachedCommit() const {
  const std::string commit = IsHex(reference_.revision, kCommitDigits)
                                 ? reference_.revision
                                 : ReadWord(folder_ / "refs" / reference_.revision);
  return IsHex(commit, kCommitDigits) && Exists(folder_ / "snapshots" / commit) ? commit : "";
}

void Repository::GoOffline(const absl::Status& cause) {
  commit_ = CachedCommit();
  offline_ = {cause.code(), absl::StrCat("the cache ", settings_.cache.native(),
                                         " lacks the files of ", reference_.repository, "@",
                                         reference_.revision, ", and ", cause.message())};
}

absl::Status Repository::Ask(const std::string& file) {
  ASSIGN_OR_RETURN(const Response response, Head(settings_, UrlPath(file)));
  const std::string_view error = response.Header("x-error-code");
  const bool absent = response.code == 404 && (error == "EntryNotFound" || error.empty());
  if (!absent && !response.Status().ok()) return response.Status();
  const std::string_view commit = response.Header("x-repo-commit");
  if (commit_.empty() && IsHex(commit, kCommitDigits)) commit_ = commit;
  if (absent) {
    // A bare 404 may be a proxy's passing fault, so it is not kept.
    if (commit_ == commit && !commit.empty())
      TryToWrite(folder_ / ".no_exist" / commit_ / file, "");
    return absl::OkStatus();
  }

  std::string_view etag = response.Header("x-linked-etag");
  if (etag.empty()) etag = response.Header("etag");
  etag = absl::StripSuffix(absl::StripPrefix(absl::StripPrefix(etag, "W/"), "\""), "\"");
  // Both become names in the cache.
  if (commit_.empty() || !IsPlainName(etag)) {
    return absl::FailedPreconditionError(
        absl::StrCat("the answer has the commit ", Quoted(commit), " and the ETag ", Quoted(etag),
                     ", which are not a hub's; check HF_ENDPOINT and the proxy"));
  }
  std::optional<int64_t> size = response.Number("x-linked-size");
  if (!size && response.code == 200) size = response.Number("content-length");
  remote_[file] = {Label(file), UrlPath(file), std::string(etag), size};
  return absl::OkStatus();
}

absl::Status Repository::Store(const RemoteFile& remote, const fs::path& link) const {
  const fs::path blob = folder_ / "blobs" / remote.etag;
  const fs::path lock = settings_.cache / ".locks" / folder_.filename() / (remote.etag + ".lock");
  for (const fs::path& path : {lock, blob, link}) RETURN_IF_ERROR(MakeParent(path));
  const int fd = open(lock.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0664);
  if (fd < 0) return absl::ErrnoToStatus(errno, lock.native());
  const absl::Cleanup unlock = [fd] { close(fd); };
  // The lock only saves a second download, so a file system that has none does without.
  if (flock(fd, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    LOG(WARNING) << "Waiting for another process to fetch " << remote.label;
    if (flock(fd, LOCK_EX) != 0) return absl::ErrnoToStatus(errno, lock.native());
  }
  if (Exists(link)) return absl::OkStatus();
  if (!Exists(blob)) {
    RETURN_IF_ERROR(Download(settings_, remote, blob));
  }

  std::error_code error;
  // By way of another name, since `link` may dangle, or another process may be making it too.
  const fs::path draft = absl::StrCat(link.native(), ".", std::random_device()(), ".tmp");
  fs::create_symlink(blob.lexically_relative(link.parent_path()), draft, error);
  fs::rename(error ? blob : draft, link, error);  // Some mounts have no links.
  return error && !Exists(link) ? absl::ErrnoToStatus(error.value(), link.native())
                                : absl::OkStatus();
}

}  // namespace vaestream::hub
