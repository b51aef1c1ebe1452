#include "kernels/sets/sm90/sm90_set.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "kernels/sets/sm90/attention_params.h"
#include "kernels/sets/sm90/operators.h"

namespace vaestream::sm90 {
namespace {

class Sm90Set final : public OperatorSet {
 public:
  Sm90Set(std::shared_ptr<cuda::CudaDevice> device, Precision precision)
      : device_(std::move(device)), precision_(precision) {}

  std::string_view name() const override { return "sm90"; }
  DType dtype() const override { return GpuDType(precision_); }
  Device& device() const override { return *device_; }

  std::vector<NodeId> Match(const Graph& graph, NodeId first) const override {
    std::vector<NodeId> nodes = MatchBlock(*this, graph, first);
    return nodes.empty() ? MatchLongestChain(*this, graph, first) : nodes;
  }

  Form PreferredForm(const Fused& fused, int frames) const override {
    const std::optional<ConvFusion> fusion = ConvFusion::Parse(fused);
    // bf16 has no precision to spare for a form's rounding.
    if (!fusion || dtype() != DType::kFp16) return Form::kPlain;
    return ConvForm(*fusion, frames, precision_ == Precision::kInt8);
  }

  Requirements RequirementsOf(const Fused& fused) const override {
    if (const auto block = BlockFusion::Parse(fused)) return BlockRequirements(*block);
    const std::optional<ConvFusion> fusion = ConvFusion::Parse(fused);
    return fusion ? ConvRequirements(*fusion) : Requirements{.most_frames = kMaxFrames};
  }

  std::vector<std::string> Kernels(const Fused& fused, int frames) const override {
    const std::optional<ConvFusion> fusion = ConvFusion::Parse(fused);
    return fusion ? ConvKernels(*fusion, frames) : std::vector<std::string>{"the only one"};
  }

 private:
  std::string WhyDeclined(const Fused& fused) const override {
    if (BlockFusion::Parse(fused)) return "";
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
    return std::string(fusion ? WhyConvDeclined(*fusion) : "it has no such fusion");
  }

  absl::StatusOr<std::unique_ptr<Operator>> MakeAccepted(
      const Fused& fused, std::span<const Weights> weights) override {
    if (const auto block = BlockFusion::Parse(fused))
      return MakeBlock(*device_, dtype(), *block, weights);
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
