// Where `decode` puts its frames: the writer and the pixel format that an output's name calls for.
#ifndef VAESTREAM_CLI_DESTINATION_H_
#define VAESTREAM_CLI_DESTINATION_H_

#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "cli/frame_writer.h"
#include "cli/staged_output.h"
#include "vaestream/v1/decoder.pb.h"

namespace vaestream::cli {

struct OutputOptions {
  std::string name;                     // As for StagedOutput, or "-" for y4m on stdout.
  std::optional<FrameRate> fps;         // For a video; by default, the model's usual rate.
  bool jpeg = false;                    // For a folder, in place of PNG.
  int jpeg_quality = 0;                 // As in v1::Open.
  std::optional<int> bits;              // Of each value: 8 or 16 in a PNG, and also 32 in a .npy.
  std::optional<int> crf;               // For .mp4.
  std::optional<ProResProfile> prores;  // For .mov.
  std::optional<int64_t> frame;         // For .png: which of the frames that a folder would get.
};

// INVALID_ARGUMENT if one of `options` means nothing for an output of this kind, called `name`.
absl::Status CheckOptionsSuit(const OutputOptions& options, OutputKind kind, std::string_view name);

struct Destination {
  // Refuses options that do not suit the output, and an output that would replace `input`.
  static absl::StatusOr<Destination> Open(const OutputOptions& options, const std::string& input);

  // Whether the writer can take the frames that `opened` announces.
  bool Takes(const v1::Opened& opened) const;

  OutputKind kind() const { return staged ? staged->kind() : OutputKind::kY4m; }

  std::string name;  // For messages.
  v1::PixelFormat format = v1::PIXEL_FORMAT_RGB8;
  std::filesystem::path spool_folder;    // For frames that must wait their turn.
  std::unique_ptr<StagedOutput> staged;  // Null for stdout.
  std::unique_ptr<FrameWriter> writer;   // Last, so that it stops before its files go.
};

}  // namespace vaestream::cli

#endif  // VAESTREAM_CLI_DESTINATION_H_
