// The groups of flags that only `decode` has.
#ifndef VAESTREAM_CLI_DECODE_FLAGS_H_
#define VAESTREAM_CLI_DECODE_FLAGS_H_

#include <map>
#include <string>

#include "CLI/CLI.hpp"
#include "absl/strings/numbers.h"
#include "cli/decode_command.h"
#include "cli/decode_many.h"
#include "cli/flags.h"

namespace vaestream::cli {

inline void AddOutputFlags(CLI::App& command, OutputOptions& options) {
  command
      .add_option("-o,--output", options.name,
                  "OUT.mp4, .mov, .y4m, .npy or .png, a folder for pictures, or - for y4m on "
                  "stdout; for many clips, a folder for their outputs")
      ->required();
  const auto read_rate = [&fps = options.fps](const std::string& text) {
    fps = ParseFrameRate(text);
    if (fps) return;
    throw CLI::ValidationError(
        "--fps", text + " is not a rate from 0.001 to 1000, such as 24, 12.5 or 30000/1001");
  };
  command.add_option_function<std::string>(
      "--fps", read_rate,
      "A video's frame rate; by default 16 for Wan 2.1, and 24 for Wan 2.2 and LTX-2");
  CLI::Option* jpeg =
      command.add_flag("--jpeg", options.jpeg, "Fill the folder with JPEGs, not PNGs");
  command.add_option("--quality", options.jpeg_quality, "The JPEGs' quality; 90 by default")
      ->check(CLI::Range(1, 100))
      ->needs(jpeg);
  command
      .add_option(
          "--crf", options.crf,
          "An .mp4's quality, as x264 counts: 17 by default, lower for better, 0 for lossless")
      ->check(CLI::Range(0, 51));
  AddChoice(command, "--prores", options.prores,
            {{"hq", ProResProfile::k422Hq}, {"4444", ProResProfile::k4444}},
            "A .mov's profile: 422 HQ, the default, or 4444, with full chroma");
  command
      .add_option("--bits", options.bits,
                  "8 by default; 16 for deep PNGs; 16 or 32 for a .npy of floats in [-1, 1]")
      ->check(CLI::IsMember({8, 16, 32}));
  command.add_option("--frame", options.frame, "Which frame of a clip goes into a .png, from 0")
      ->check(CLI::Range(0, 1'000'000'000));
}

inline void AddSpaceFlags(CLI::App& command, DecodeOptions& options) {
  const std::map<std::string, v1::LatentSpace> spaces = {
      {"normalized", v1::LATENT_SPACE_NORMALIZED}, {"raw", v1::LATENT_SPACE_RAW}};
  AddChoice(command, "--space", options.space, spaces,
            "normalized as a diffusion model gives them, or raw as a VAE's decode takes them; "
            "needed unless the file tells");
  AddChoice(command, "--default-space", options.default_space, spaces,
            "The same, but only for files that do not tell")
      ->excludes("--space");
}

inline void AddPackedSizeFlag(CLI::App& command, LatentSelection& selection) {
  const auto read = [&selection](const std::string& text) {
    const Extent size = ReadSize("--size", text);
    selection.size = {size.width, size.height};
  };
  command.add_option_function<std::string>("--size", read,
                                           "The WIDTHxHEIGHT of frames saved as packed tokens");
}

inline void AddSeedFlag(CLI::App& command, uint64_t& seed) {
  const auto read = [&seed](const std::string& text) {
    if (absl::SimpleAtoi(text, &seed)) return;
    throw CLI::ValidationError("--seed", text + " is not a whole number from 0 to 2^64 - 1");
  };
  command.add_option_function<std::string>(
      "--seed", read, "Of the noise that a diffusion decoder starts from; 0 by default");
}

// After AddSelectionFlags.
inline void AddManyFlags(CLI::App& command, ManyOptions& options) {
  command
      .add_option("--format", options.format,
                  "For many clips: the kind of each one's output; mp4 by default")
      ->check(CLI::IsMember({"mp4", "mov", "y4m", "npy", "png"}));
  command.add_flag("--all-items", options.all_items, "Decode every clip of a batch")
      ->excludes("--item");
  command.add_flag("--skip-existing", options.skip_existing,
                   "For many clips: leave out those whose output exists");
  command
      .add_option("--jobs", options.jobs,
                  "For many clips: how many to decode at once; 3 for each replica by default")
      ->check(CLI::Range(1, 256));
}

}  // namespace vaestream::cli

#endif  // VAESTREAM_CLI_DECODE_FLAGS_H_
