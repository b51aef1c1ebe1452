// A clip of latents in a .npy, safetensors or torch.save file.
#ifndef VAESTREAM_CLI_LATENT_FILE_H_
#define VAESTREAM_CLI_LATENT_FILE_H_

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "formats/array_file.h"
#include "formats/mapped_file.h"

namespace vaestream::cli {

// What the user says of a file, where the file cannot. Each is the flag of its name.
struct LatentSelection {
  std::optional<std::string> key;     // An array's name in ArrayFile.
  std::optional<std::string> layout;  // See axis_order.h.
  std::optional<int64_t> item;        // Along the batch axis.
};

// Whether these are a model's, to judge by their names.
bool HoldsWeights(const NamedArrays& arrays);

// `"name" ([1,16,5,60,104] of bf16)`.
std::string DescribeArray(std::string_view name, const Array& array);

class LatentFile {
 public:
  // ComfyUI's .latent files hold raw latents if they have its version marker. It rescales those
  // that lack one as if they were Stable Diffusion 1's, so their space is unknown.
  enum class Origin : uint8_t { kUnknown, kComfyUi, kUnmarkedComfyUi };

  // Tells the format from the content, and the array and its layout from the shapes. Errors name
  // `path`, and the flag that would settle a doubt.
  static absl::StatusOr<LatentFile> Open(const std::string& path, const LatentSelection& selection);

  const std::string& key() const { return key_; }
  const std::string& layout() const { return layout_; }
  Origin origin() const { return origin_; }

  // How many clips the array holds. A copy of this object shares the file, and may select another.
  int64_t items() const { return AxisOf('b').extent; }
  void SelectItem(int64_t item);

  // Ends the clip after `latents`, if it is longer.
  void KeepFirst(int64_t latents) { most_latents_ = latents; }

  int64_t latents() const { return std::min(AxisOf('t').extent, most_latents_); }
  int64_t channels() const { return AxisOf('c').extent; }
  int64_t height() const { return AxisOf('h').extent; }
  int64_t width() const { return AxisOf('w').extent; }

  // A usual layout besides this one that would give the array this many channels.
  std::optional<std::string> OtherLayoutWith(int64_t channels) const;

  // The type that Read gives: the file's, except that fp64, which the protocol lacks, becomes fp32.
  DType dtype() const { return array_.dtype == DType::kFp64 ? DType::kFp32 : *array_.dtype; }
  int64_t latent_bytes() const { return channels() * height() * width() * ByteSize(dtype()); }

  // `count` latents from `first` on, as row-major [count, channels, height, width]. They mean
  // nothing unless CheckUnchanged passes afterwards.
  std::string Read(int64_t first, int64_t count) const;

  // An error, which names the path, if another program has written to the file since Open.
  absl::Status CheckUnchanged() const { return file_->CheckUnchanged(); }

 private:
  struct Axis {
    int64_t extent = 1;
    int64_t stride = 0;  // In bytes.
  };

  explicit LatentFile(MappedFile file) : file_(std::make_shared<MappedFile>(std::move(file))) {}

  absl::Status Select(const LatentSelection& selection);
  // An axis that the file lacks has an extent of 1.
  Axis AxisOf(char letter) const;

  std::shared_ptr<const MappedFile> file_;
  Array array_;
  std::string key_;
  std::string layout_;
  int64_t item_ = 0;
  int64_t most_latents_ = INT64_MAX;
  Origin origin_ = Origin::kUnknown;
};

}  // namespace vaestream::cli

#endif  // VAESTREAM_CLI_LATENT_FILE_H_
