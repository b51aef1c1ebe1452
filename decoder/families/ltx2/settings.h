// What only a checkpoint's config says of its decoder. It is kept in Checkpoint::settings, and so
// enters the digest.
#ifndef VAESTREAM_DECODER_FAMILIES_LTX2_SETTINGS_H_
#define VAESTREAM_DECODER_FAMILIES_LTX2_SETTINGS_H_

#include <vector>

#include "absl/status/status.h"
#include "decoder/checkpoint/checkpoint.h"

namespace vaestream::ltx2 {

struct ConvSettings {
  // An upsampler, and the blocks after it. The first stage has no upsampler.
  struct Stage {
    int time = 1;
    int space = 1;
    bool shortcut = false;
    int blocks = 0;
  };

  bool causal = false;
  bool reflects = false;  // At the edges of a frame. Otherwise it pads with zeros.
  std::vector<Stage> stages;

  static ConvSettings Of(const Checkpoint& checkpoint);
  void SaveIn(Checkpoint& checkpoint) const;
};

struct DiffusionSettings {
  // Blocks, and the upsampler after them. The last stage starts from noise, and has no upsampler.
  struct Stage {
    int blocks = 0;
    int time_taps = 1;
    int space_taps = 1;
    int time = 1;
    int space = 1;
  };

  int timestep = 1000;
  std::vector<Stage> stages;

  static DiffusionSettings Of(const Checkpoint& checkpoint);
  void SaveIn(Checkpoint& checkpoint) const;
};

// From diffusers' config.json, or from the metadata of a single file. A decoder that we cannot run
// is an INVALID_ARGUMENT that names the setting.
absl::Status ReadSettings(Checkpoint& checkpoint);

}  // namespace vaestream::ltx2

#endif  // VAESTREAM_DECODER_FAMILIES_LTX2_SETTINGS_H_
