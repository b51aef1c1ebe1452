#include "formats/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <mutex>
#include <utility>

#include "absl/strings/str_cat.h"

namespace vaestream {
namespace {

// SIGBUS goes to the thread that faulted, so its handler needs no other thread's.
thread_local std::atomic<const MappedFile::Access*> innermost_access = nullptr;

struct sigaction earlier_action;

}  // namespace

struct MappedFile::Mapping {
  ~Mapping() {
    if (!bytes.empty()) munmap(const_cast<char*>(bytes.data()), bytes.size());
    if (descriptor >= 0) close(descriptor);
  }

  std::string path;
  int descriptor = -1;
  struct stat opened{};
  std::string_view bytes;
  std::atomic<bool> faulted = false;
};

absl::StatusOr<MappedFile> MappedFile::Open(const std::string& path) {
  auto mapping = std::make_unique<Mapping>();
  mapping->path = path;
  // O_NONBLOCK, or opening a pipe would wait for a writer.
  mapping->descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (mapping->descriptor < 0 || fstat(mapping->descriptor, &mapping->opened) != 0) {
    return absl::ErrnoToStatus(errno, path);
  }
  if (!S_ISREG(mapping->opened.st_mode)) {
    return absl::InvalidArgumentError(absl::StrCat(path, ": not a regular file"));
  }
  if (const size_t size = mapping->opened.st_size; size > 0) {
    const void* data = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, mapping->descriptor, 0);
    if (data == MAP_FAILED) return absl::ErrnoToStatus(errno, path);
    mapping->bytes = {static_cast<const char*>(data), size};
  }
  return MappedFile(std::move(mapping));
}

MappedFile::MappedFile(std::unique_ptr<Mapping> mapping) : mapping_(std::move(mapping)) {}
MappedFile::MappedFile(MappedFile&&) noexcept = default;
MappedFile& MappedFile::operator=(MappedFile&&) noexcept = default;
MappedFile::~MappedFile() = default;

std::string_view MappedFile::bytes() const { return mapping_->bytes; }

absl::Status MappedFile::CheckUnchanged() const {
  const struct stat& opened = mapping_->opened;
  struct stat now{};
  if (fstat(mapping_->descriptor, &now) != 0) return absl::ErrnoToStatus(errno, mapping_->path);
  if (now.st_size != opened.st_size || now.st_mtim.tv_sec != opened.st_mtim.tv_sec ||
      now.st_mtim.tv_nsec != opened.st_mtim.tv_nsec) {
    return absl::AbortedError(
        absl::StrCat(mapping_->path,
                     ": the file changed while it was being read; try again once it is written"));
  }
  if (!mapping_->faulted) return absl::OkStatus();
  return absl::AbortedError(
      absl::StrCat(mapping_->path, ": a part of the file cannot be read; check its disk"));
}

MappedFile::Access::Access(const MappedFile& file) : file_(file), outer_(innermost_access) {
  static std::once_flag installed;
  std::call_once(installed, [] {
    struct sigaction action{};
    action.sa_sigaction = OnBusError;
    action.sa_flags = SA_SIGINFO;
    sigaction(SIGBUS, &action, &earlier_action);
  });
  innermost_access = this;
}

MappedFile::Access::~Access() { innermost_access = outer_; }

// Returning from this repeats the read that faulted.
void MappedFile::Access::OnBusError(int number, siginfo_t* info, void* /*context*/) {
  const bool is_fault = info->si_code > 0;  // Otherwise a process sent the signal.
  for (const Access* access = innermost_access; is_fault && access; access = access->outer_) {
    Mapping& mapping = *access->file_.mapping_;
    char* const start = const_cast<char*>(mapping.bytes.data());
    if (info->si_addr < start || info->si_addr >= start + mapping.bytes.size()) continue;
    mapping.faulted = true;
    const int zeros = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;
    if (mmap(start, mapping.bytes.size(), PROT_READ, zeros, -1, 0) != MAP_FAILED) return;
  }
  sigaction(number, &earlier_action, nullptr);
  if (!is_fault) raise(number);
}

}  // namespace vaestream
