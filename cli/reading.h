// Settles which of a file's tensors holds the latents, how they are laid out, and in which space.
//
// It goes by the user's flags, then by what the file says of itself, then by the channels of the
// models. docs/command-line.md has the rules.
#ifndef VAESTREAM_CLI_READING_H_
#define VAESTREAM_CLI_READING_H_

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "cli/clip_view.h"
#include "formats/array_file.h"

namespace vaestream::cli {

struct PixelSize {
  int64_t width = 0;
  int64_t height = 0;
};

// What the user says of a file, where the file cannot. Each is the flag of its name.
struct LatentSelection {
  std::optional<std::string> key;     // An array's name in ArrayFile, or a shell's pattern for it.
  std::optional<std::string> layout;  // See axis_order.h.
  std::optional<int64_t> item;        // Over all the batch axes.
  std::optional<PixelSize> size;      // Of the frames that packed tokens are of.
  bool moments = false;               // The channels are a mean, and then a log-variance.
  int64_t drop_latents = 0;           // The clip begins after this many.
};

// What a reading needs to know of a model.
struct ModelShape {
  int64_t channels = 0;
  int64_t spatial_stride = 0;
  std::string_view architecture;
  // These are as in Variant.
  int64_t token_side = 2;
  bool packs_whole_clips = false;
  bool comfyui_normalizes = false;

  int64_t token_values() const { return token_side * token_side * channels; }
};

enum class Space : uint8_t { kUnknown, kNormalized, kRaw };

// What a file says of its latents' space.
struct SpaceClaim {
  Space space = Space::kUnknown;
  std::string reason;  // It follows the space's name, or says why that is unknown. May be empty.
  std::string doubt;   // If the file may be wrong: why, and the flag to give.
};

// Such as "it is raw, as ComfyUI saves it", with the doubt. The space must be known.
std::string Describe(const SpaceClaim& claim);

struct Reading {
  std::string key;
  std::vector<int64_t> shape;  // Of the whole array.
  std::string layout;          // A letter for each axis, or "packed tokens".
  ClipView view;
  SpaceClaim space;
  // What was assumed where another reading remains, each with the flag that settles it.
  std::vector<std::string> notes;
};

// `models` has the one that will decode first, if it is known, and then the published ones. A file
// for one of those is not bent to fit the first, since its frames would be wrong: the reading has
// the file's own channels, and the server refuses them.
//
// Errors name the flag that would settle a doubt. `selection.item` is left to the caller.
absl::StatusOr<Reading> SettleReading(const ArrayFile& file, const LatentSelection& selection,
                                      std::span<const ModelShape> models);

// How the file was read, and any flag that would give it this many channels.
std::string ExplainMismatch(const Reading& reading, int64_t channels);

}  // namespace vaestream::cli

#endif  // VAESTREAM_CLI_READING_H_
