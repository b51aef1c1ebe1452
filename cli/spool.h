#ifndef VAESTREAM_CLI_SPOOL_H_
#define VAESTREAM_CLI_SPOOL_H_

#include <atomic>
#include <cstdio>
#include <filesystem>
#include <utility>

#include "cli/frame_writer.h"

namespace vaestream::cli {

// Holds frames that arrive before their turn, in a nameless file in `folder`.
class Spool final : public FrameWriter {
 public:
  explicit Spool(std::filesystem::path folder) : folder_(std::move(folder)) {}
  ~Spool() override;

  absl::Status Start(const Video& video) override;
  absl::Status Write(std::string_view frame) override;
  absl::Status Finish() override;
  void Cancel() override { cancelled_ = true; }

  // After Finish, and once: writes the frames to `writer` and frees their space.
  absl::Status MoveTo(FrameWriter& writer);

 private:
  const std::filesystem::path folder_;
  std::FILE* file_ = nullptr;
  size_t frames_ = 0;
  std::atomic<bool> cancelled_ = false;
};

}  // namespace vaestream::cli

#endif  // VAESTREAM_CLI_SPOOL_H_
