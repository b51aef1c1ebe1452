#include "kernels/sets/sm90/sm90_set.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "kernels/sets/sm90/attention_params.h"
#include "kernels/sets/sm90/conv_tiling.h"
#include "kernels/sets/sm90/operators.h"

namespace vaestream::sm90 {
namespace {

// A direct convolution here has no pass of its own over memory, which Winograd adds. At a width of
// 96 that costs what the arithmetic saves.
constexpr int kLeastWinogradWidth = 192;

std::string_view WhyConvDeclined(const ConvFusion& fusion) {
  const Window& window = fusion.conv.window;
  if (window.halo > 1) return "it has at most 3x3 taps in space";
  if (window.halo > 0 && window.space != Padding::kZeros) return "TMA pads only with zeros";
  if (fusion.upsample > 1 && (fusion.upsample != 2 || window.halo != 1 || fusion.time_split > 1)) {
    return "it folds only 2x upsampling, into 3x3 taps";
  }
  if (fusion.pixels && (window.time_taps() != 3 || fusion.pixels->patch > 2)) {
    return "its pixels come from three taps in time, in patches of up to 2x2";
  }
  return "";
}

class Sm90Set final : public OperatorSet {
 public:
  Sm90Set(std::shared_ptr<cuda::CudaDevice> device, Precision precision)
      : device_(std::move(device)), precision_(precision) {}

  std::string_view name() const override { return "sm90"; }
  DType dtype() const override { return GpuDType(precision_); }
  Device& device() const override { return *device_; }

  std::vector<NodeId> Match(const Graph& graph, NodeId first) const override {
    return MatchLongestChain(*this, graph, first);
  }

  Form PreferredForm(const Fused& fused, int frames) const override {
    const std::optional<ConvFusion> fusion = ConvFusion::Parse(fused);
    // bf16 has no precision to spare for a form's rounding.
    if (!fusion || !fusion->CanReadForms() || dtype() != DType::kFp16) return Form::kPlain;
    if (precision_ == Precision::kInt8) return Form::kInt8;
    return WinogradForm(*fusion, frames, kLeastWinogradWidth);
  }

  Requirements RequirementsOf(const Fused& fused) const override {
    const std::optional<ConvFusion> fusion = ConvFusion::Parse(fused);
    return fusion ? ConvRequirements(*fusion) : Requirements{.most_frames = kMaxFrames};
  }

  std::vector<std::string> Kernels(const Fused& fused, int frames) const override {
    const std::optional<ConvFusion> fusion = ConvFusion::Parse(fused);
    if (!fusion) return {"attention"};
    std::vector<std::string> names;
    for (const Tile tile : CandidateTiles(KernelShare(*fusion, frames))) {
      names.push_back(absl::StrCat("tile ", tile.filters, "x", tile.subtiles));
    }
    return names;
  }

 private:
  std::string WhyDeclined(const Fused& fused) const override {
    const Attention* attention = std::get_if<Attention>(&fused.parts.back().op);
    for (const Fused::Part& part : fused.parts) {
      if (part.form != Form::kPlain && (dtype() != DType::kFp16 || attention != nullptr)) {
        return "its forms are for convolutions in fp16";
      }
    }
    if (attention != nullptr && fused.parts.size() == 2) {
      return attention->channels == kHeadSize ? "" : absl::StrCat("its head size is ", kHeadSize);
    }
    const std::optional<ConvFusion> fusion = ConvFusion::Parse(fused);
    return std::string(fusion ? WhyConvDeclined(*fusion)
                              : "it has only convolutions and attention");
  }

  absl::StatusOr<std::unique_ptr<Operator>> MakeAccepted(
      const Fused& fused, std::span<const Weights> weights) override {
    if (const std::optional<ConvFusion> fusion = ConvFusion::Parse(fused)) {
      return MakeConv(*device_, dtype(), *fusion, FusionWeights::Of(fused, weights));
    }
    return MakeAttention(*device_, dtype(), std::get<Attention>(fused.parts.back().op));
  }

  const std::shared_ptr<cuda::CudaDevice> device_;
  const Precision precision_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<OperatorSet>> OpenSet(const std::shared_ptr<Device>& device,
                                                     Precision precision) {
  return std::make_unique<Sm90Set>(std::static_pointer_cast<cuda::CudaDevice>(device), precision);
}

}  // namespace vaestream::sm90
