#include "decoder/families/wan/relatives.h"

#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"

namespace vaestream::wan {
namespace {

// How quantizers name the scales that they keep beside a weight.
constexpr std::string_view kScales[] = {".scale_weight", ".weight_scale", ".weight_scale_inv",
                                        ".weight._scale", ".scales"};

}  // namespace

absl::Status RefuseRelatives(const NamedArrays& arrays, const Renames& renames) {
  const auto shape_of = [&](const std::string& name) {
    return renames.contains(name) ? arrays.at(renames.at(name)).shape : std::vector<int64_t>();
  };
  const auto refuse = [&](const std::string& name, std::string_view what) {
    return absl::InvalidArgumentError(absl::StrCat("tensor ", Quoted(renames.at(name)), " is ",
                                                   ShapeText(shape_of(name)), ", so this is ",
                                                   what));
  };
  for (const auto& [name, spelling] : renames) {
    for (const std::string_view scale : kScales) {
      if (!name.ends_with(scale)) continue;
      return absl::InvalidArgumentError(absl::StrCat("tensor ", Quoted(spelling),
                                                     " is a scale, so these are quantized weights, "
                                                     "8-bit or less, which are not read; give the "
                                                     "fp16, bf16 or fp32 file"));
    }
  }
  const std::string first = "decoder.conv_in.weight";
  const std::vector<int64_t> in = shape_of(first);
  if (in.size() == 4 && in[2] == 3 && in[3] == 3) {
    return refuse(first,
                  "a 2D copy for images, which lacks the kernels' time axis; give the VAE that "
                  "it was cut from, which decodes images too");
  }
  if (in.size() == 5 && in[1] == 3 && in[2] == 3 && in[3] == 3 && in[4] > 3) {
    return refuse(first, "a conversion for MLX, with the channels last; give the PyTorch file");
  }
  const std::string last = "decoder.conv_out.weight";
  // With 16, each of a patch's four pixels has four.
  if (const std::vector<int64_t> out = shape_of(last);
      out.size() == 5 && (out[0] == 4 || out[0] == 16)) {
    return refuse(last,
                  "an RGBA decoder, such as Qwen-Image-Layered's; frames here have no alpha, so "
                  "decode with the model's own pipeline");
  }
  return absl::OkStatus();
}

}  // namespace vaestream::wan
