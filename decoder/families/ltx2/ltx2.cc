#include "decoder/families/ltx2/ltx2.h"

#include <utility>

#include "absl/base/no_destructor.h"
#include "absl/status/status_macros.h"
#include "decoder/families/ltx2/graphs.h"
#include "decoder/families/ltx2/names.h"
#include "decoder/families/ltx2/settings.h"
#include "decoder/families/ltx2/synthetic.h"

namespace vaestream::ltx2 {
namespace {

absl::Status Complete(Checkpoint& checkpoint) {
  RETURN_IF_ERROR(ReadSettings(checkpoint));
  RETURN_IF_ERROR(UnifyTensors(checkpoint)).SetPrepend()
      << checkpoint.origin.weights.front() << ": ";
  return absl::OkStatus();
}

std::string_view Build(GraphBuilder& builder, const Checkpoint& checkpoint) {
  return IsDiffusion(checkpoint) ? BuildDiffusion(builder, DiffusionSettings::Of(checkpoint))
                                 : BuildConvolutional(builder, ConvSettings::Of(checkpoint));
}

// All of them decode the same kind of latents.
Variant MakeVariant(std::string_view name, std::string_view used_by,
                    std::vector<std::string_view> files, Checkpoint (*seeded)(Fill)) {
  return {.name = name,
          .used_by = used_by,
          .description = "the VAEs of LTX-2",
          .channels = 128,
          .spatial_stride = 32,
          .temporal_stride = 8,
          .frames_per_second = 24,
          .frame_sizes = {{512, 768}, {1024, 1536}},
          .files = std::move(files),
          .packing = {.side = 1, .whole_clip = true},
          .comfyui_normalizes = true,
          .seeded = seeded};
}

}  // namespace

const Family& Definition() {
  static const absl::NoDestructor<Family> kDefinition(Family{
      .name = kFamily,
      .variants = {MakeVariant(kLtx25, "LTX-2.3 and LTX-2.5",
                               {"vae/ltx-2.5-video-vae-conv-bf16.safetensors"},
                               [](Fill fill) { return SyntheticLtx25(kConvWidth, fill); }),
                   MakeVariant(
                       kLtx25Diffusion, "LTX-2.5", {"vae/ltx-2.5-video-vae-bf16.safetensors"},
                       [](Fill fill) { return SyntheticLtx25Diffusion(kDiffusionWidth, fill); }),
                   MakeVariant(kLtx20, "LTX-2.0", {},
                               [](Fill fill) { return SyntheticLtx20(kConvWidth, fill); })},
      .diffusers_classes = {"AutoencoderKLLTX2Video", "LTX2VideoDiffusionDecoderModel"},
      .typical_tensors = "per_channel_statistics.mean-of-means",
      .may_use = MayUse,
      .claims = Claims,
      .rename = Rename,
      .complete = Complete,
      .build = Build,
  });
  return *kDefinition;
}

}  // namespace vaestream::ltx2
