#include "cli/spool.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <string>

#include "absl/status/status_macros.h"

namespace vaestream::cli {
namespace {

absl::Status Check(bool ok) {
  if (ok) return absl::OkStatus();
  return absl::ErrnoToStatus(errno != 0 ? errno : EIO, "cannot keep the frames of a later part");
}

}  // namespace

Spool::~Spool() {
  if (file_ != nullptr) std::fclose(file_);
}

absl::Status Spool::Start(const Video& /*video*/) {
  std::string path = folder_ / "vaestream-XXXXXX";
  const int descriptor = mkostemp(path.data(), O_CLOEXEC);
  if (descriptor >= 0) file_ = fdopen(descriptor, "w+b");
  return Check(file_ != nullptr && unlink(path.c_str()) == 0);
}

absl::Status Spool::Write(std::string_view frame) {
  ++frames_;
  const size_t size = frame.size();  // JPEG frames differ in it.
  return Check(std::fwrite(&size, sizeof(size), 1, file_) == 1 &&
               std::fwrite(frame.data(), size, 1, file_) == 1);
}

absl::Status Spool::Finish() { return Check(std::fseek(file_, 0, SEEK_SET) == 0); }

absl::Status Spool::MoveTo(FrameWriter& writer) {
  std::string frame;
  for (size_t i = 0; i < frames_; ++i) {
    if (cancelled_) return absl::CancelledError("the output was cancelled");
    size_t size = 0;
    RETURN_IF_ERROR(Check(std::fread(&size, sizeof(size), 1, file_) == 1));
    frame.resize(size);
    RETURN_IF_ERROR(Check(std::fread(frame.data(), frame.size(), 1, file_) == 1));
    RETURN_IF_ERROR(writer.Write(frame));
  }
  return Check(std::fclose(std::exchange(file_, nullptr)) == 0);
}

}  // namespace vaestream::cli
