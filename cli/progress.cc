#include "cli/progress.h"

#include <unistd.h>

#include <cstdio>
#include <string>

#include "absl/strings/str_format.h"
#include "absl/time/clock.h"

namespace vaestream::cli {

Progress::Progress() : terminal_(isatty(STDERR_FILENO) != 0), start_(absl::Now()), due_(start_) {}

Progress::~Progress() {
  if (terminal_) absl::FPrintF(stderr, "\r\x1b[K");
}

void Progress::Show(std::string_view done, uint64_t frames) {
  const absl::Time now = absl::Now();
  if (now < due_) return;
  due_ = now + (terminal_ ? absl::Milliseconds(100) : absl::Seconds(5));
  std::string line = absl::StrFormat("Decoding: %s", done);
  if (frames > 0) {
    absl::StrAppendFormat(&line, ", %.1f frames a second",
                          static_cast<double>(frames) / absl::ToDoubleSeconds(now - start_));
  }
  absl::FPrintF(stderr, "%s%s%s", terminal_ ? "\r" : "", line, terminal_ ? "\x1b[K" : "\n");
}

void Progress::Warn(std::string_view text) {
  const std::string line = absl::StrFormat("%svaestream: warning: %s\n",
                                           isatty(STDERR_FILENO) != 0 ? "\r\x1b[K" : "", text);
  std::fputs(line.c_str(), stderr);
}

}  // namespace vaestream::cli
