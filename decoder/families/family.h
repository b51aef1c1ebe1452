// What a family of models tells the rest of the program. docs/adding-a-model.md walks through one.
#ifndef VAESTREAM_DECODER_FAMILIES_FAMILY_H_
#define VAESTREAM_DECODER_FAMILIES_FAMILY_H_

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "decoder/checkpoint/checkpoint.h"
#include "decoder/checkpoint/seeded_tensors.h"
#include "decoder/checkpoint/tensor_files.h"
#include "decoder/graph/builder.h"
#include "kernels/device/frames.h"

namespace vaestream {

// How a video model's transformer packs latents into tokens.
struct Packing {
  int side = 2;             // A token holds this many latent cells along each side.
  bool whole_clip = false;  // Whether one sequence has all the latents, and not only an image's.
};

// One published decoder, as far as it is known without its weights.
struct Variant {
  std::string_view name;         // The protocol's Model.architecture, and synthetic:NAME.
  std::string_view used_by;      // The video models whose latents it decodes.
  std::string_view description;  // Ends "N channels are for ...".
  int channels = 0;
  int spatial_stride = 0;
  int temporal_stride = 0;
  // What those models were trained on.
  int frames_per_second = 0;
  std::vector<Extent> frame_sizes;
  // Where its publishers keep it as a single file, within a repository.
  std::vector<std::string_view> files;
  Packing packing;
  // Whether the latents that ComfyUI saves for it are normalized. Otherwise they are raw.
  bool comfyui_normalizes = false;
  // Its full size, with seeded weights.
  Checkpoint (*seeded)(Fill fill) = nullptr;
};

struct Family {
  std::string_view name;  // As people write it.
  std::vector<Variant> variants;
  std::vector<std::string_view> diffusers_classes;
  std::string_view typical_tensors;  // For the message about a file that no family claims.

  // True of every tensor of its decoders, under any naming or prefix. Others are not read.
  bool (*may_use)(std::string_view tensor) = nullptr;
  // Whether a file with these tensors is one of its own, even if a faulty one.
  bool (*claims)(const NamedArrays& arrays, const Config& config) = nullptr;
  // Picks the decoder's tensors and gives them the names that `build` asks for. Those enter the
  // digest, so they never change. Also sets how `origin` spells them.
  absl::StatusOr<Renames> (*rename)(const NamedArrays& arrays, CheckpointOrigin& origin) = nullptr;
  // Fills in the checkpoint's statistics and settings. If its forms lay tensors out differently,
  // this also brings them to one layout, so that they have one digest.
  absl::Status (*complete)(Checkpoint& checkpoint) = nullptr;
  // Builds the unfused graph, and returns the name of the variant that it is.
  std::string_view (*build)(GraphBuilder& builder, const Checkpoint& checkpoint) = nullptr;
};

}  // namespace vaestream

#endif  // VAESTREAM_DECODER_FAMILIES_FAMILY_H_
