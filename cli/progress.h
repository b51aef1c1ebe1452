#ifndef VAESTREAM_CLI_PROGRESS_H_
#define VAESTREAM_CLI_PROGRESS_H_

#include <cstdint>
#include <string_view>

#include "absl/time/time.h"

namespace vaestream::cli {

// Reports on stderr: on a terminal in one rewritten line, which the destructor erases, and
// elsewhere in a line every few seconds.
class Progress {
 public:
  Progress();
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  // `done` is such as "3 of 9 clips", and `frames` gives the rate. Call it as often as you like.
  void Show(std::string_view done, uint64_t frames);

  // Prints a line of its own on stderr. For any thread.
  static void Warn(std::string_view text);

 private:
  const bool terminal_;
  const absl::Time start_;
  absl::Time due_;
};

}  // namespace vaestream::cli

#endif  // VAESTREAM_CLI_PROGRESS_H_
