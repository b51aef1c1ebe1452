// A clip of latents in a file of NumPy, safetensors or torch.save.
#ifndef VAESTREAM_CLI_LATENT_FILE_H_
#define VAESTREAM_CLI_LATENT_FILE_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "cli/reading.h"
#include "formats/mapped_file.h"

namespace vaestream::cli {

class LatentFile {
 public:
  // Tells the format from the content, and the rest as SettleReading does, for `model` and the
  // published ones. Errors name `path`, and the flag that would settle a doubt.
  static absl::StatusOr<LatentFile> Open(const std::string& path, const LatentSelection& selection,
                                         std::optional<ModelShape> model = std::nullopt);

  const Reading& reading() const { return reading_; }
  const std::string& layout() const { return reading_.layout; }

  // How many clips the array holds. A copy of this object shares the file, and may select another.
  int64_t items() const { return reading_.view.items(); }
  void SelectItem(int64_t item) { item_ = item; }

  // Ends the clip after `count` latents, if it is longer.
  void KeepFirst(int64_t count);

  int64_t latents() const { return reading_.view.latents(); }
  int64_t channels() const { return reading_.view.channels(); }
  int64_t height() const { return reading_.view.height(); }
  int64_t width() const { return reading_.view.width(); }
  DType dtype() const { return reading_.view.dtype(); }
  int64_t latent_bytes() const { return channels() * height() * width() * ByteSize(dtype()); }

  // `count` latents from `first` on, as row-major [count, channels, height, width]. They mean
  // nothing unless CheckUnchanged passes afterwards.
  std::string Read(int64_t first, int64_t count) const;

  // An error, which names the path, if another program has written to the file since Open.
  absl::Status CheckUnchanged() const { return file_->CheckUnchanged(); }

 private:
  LatentFile(std::shared_ptr<const MappedFile> file, Reading reading, int64_t item)
      : file_(std::move(file)), reading_(std::move(reading)), item_(item) {}

  std::shared_ptr<const MappedFile> file_;
  Reading reading_;
  int64_t item_;
};

}  // namespace vaestream::cli

#endif  // VAESTREAM_CLI_LATENT_FILE_H_
