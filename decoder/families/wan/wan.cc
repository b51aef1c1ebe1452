#include "decoder/families/wan/wan.h"

#include "absl/base/no_destructor.h"
#include "absl/status/status_macros.h"
#include "decoder/families/wan/graph.h"
#include "decoder/families/wan/names.h"
#include "decoder/families/wan/statistics.h"
#include "decoder/families/wan/synthetic.h"

namespace vaestream::wan {
namespace {

absl::Status Complete(Checkpoint& checkpoint) {
  ASSIGN_OR_RETURN(checkpoint.statistics, ReadStatistics(checkpoint));
  return absl::OkStatus();
}

}  // namespace

const Family& Definition() {
  static const absl::NoDestructor<Family> kDefinition(Family{
      .name = kFamily,
      .variants = {{.name = kWan21,
                    .used_by = "Wan 2.1, Wan 2.2 A14B and Qwen-Image",
                    .description = "the Wan 2.1 VAE, which Wan 2.2 A14B also uses",
                    .channels = 16,
                    .spatial_stride = 8,
                    .temporal_stride = 4,
                    .frames_per_second = 16,
                    .frame_sizes = {{480, 832}, {720, 1280}},
                    .files = {"Wan2.1_VAE.pth", "split_files/vae/wan_2.1_vae.safetensors",
                              "split_files/vae/qwen_image_vae.safetensors"},
                    .seeded = [](Fill fill) { return SyntheticWan21(kWan21Width, fill); }},
                   {.name = kWan22,
                    .used_by = "Wan 2.2 TI2V-5B",
                    .description = "the VAE of Wan 2.2 TI2V-5B",
                    .channels = 48,
                    .spatial_stride = 16,
                    .temporal_stride = 4,
                    .frames_per_second = 24,
                    .frame_sizes = {{704, 1280}},
                    .files = {"Wan2.2_VAE.pth", "split_files/vae/wan2.2_vae.safetensors"},
                    .seeded = [](Fill fill) { return SyntheticWan22(kWan22Width, fill); }}},
      .diffusers_classes = {"AutoencoderKLWan", "AutoencoderKLQwenImage"},
      .typical_tensors =
          "decoder.mid_block.resnets.0.norm1.gamma or decoder.middle.0.residual.0.gamma",
      .may_use = MayUse,
      .claims = Claims,
      .rename = Rename,
      .complete = Complete,
      .build = Build,
  });
  return *kDefinition;
}

}  // namespace vaestream::wan
