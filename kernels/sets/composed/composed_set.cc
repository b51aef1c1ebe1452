#include "kernels/sets/composed/composed_set.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "kernels/sets/composed/operators.h"

namespace vaestream {
namespace {

// Winograd halves the arithmetic, which grows with the width squared, and adds traffic, which grows
// with the width.
constexpr int kLeastWinogradWidth = 96;

class ComposedSet final : public OperatorSet {
 public:
  ComposedSet(ComposedOptions options, std::shared_ptr<Device> device,
              std::unique_ptr<Primitives> primitives)
      : options_(std::move(options)),
        device_(std::move(device)),
        primitives_(std::move(primitives)),
        host_{*device_, options_.dtype, *primitives_} {}

  std::string_view name() const override { return options_.name; }
  DType dtype() const override { return host_.dtype; }
  Device& device() const override { return *device_; }

  std::vector<NodeId> Match(const Graph& graph, NodeId first) const override {
    return MatchLongestChain(*this, graph, first);
  }

  Form PreferredForm(const Fused& fused, int frames) const override {
    const std::optional<ConvFusion> fusion = ConvFusion::Parse(fused);
    if (!fusion) return Form::kPlain;
    Form form = Form::kPlain;
    if (options_.int8) {
      if (fusion->CanRead(Form::kInt8)) form = Form::kInt8;
    } else if (primitives_->GainsFromBands(fusion->conv, frames)) {
      form = BandedForm(*fusion, frames);
    } else if (fusion->least_width() >= kLeastWinogradWidth) {
      form = TiledForm(*fusion, frames);
    }
    return primitives_->Takes(form) ? form : Form::kPlain;
  }

  Requirements RequirementsOf(const Fused& fused) const override {
    if (const auto fusion = ConvFusion::Parse(fused)) return fusion->BasicRequirements();
    Requirements needs = {.most_frames = kMaxFrames / fused.time_factor()};
    const std::optional<Epilogue> epilogue = Epilogue::Parse(fused);
    if (epilogue && epilogue->residual && epilogue->raw) needs.in_place_input = 1;
    if (Is<QkNormRope>(fused.parts.back().op)) needs.in_place_input = 0;
    return needs;
  }

  // The library picks its own algorithm for each size, and has no list to give.
  std::vector<std::string> Kernels(const Fused& /*fused*/, int /*frames*/) const override {
    return {"composed"};
  }

 private:
  std::string WhyDeclined(const Fused& fused) const override {
    bool plain = true;
    for (const Fused::Part& part : fused.parts) {
      if (part.form == Form::kShortReach4) return "it has one product for each point";
      if (!primitives_->Takes(part.form))
        return absl::StrCat("it lacks that form in ", Name(dtype()));
      plain = plain && part.form == Form::kPlain;
    }
    if (ConvFusion::Parse(fused) || Epilogue::Parse(fused)) return "";
    const bool alone = fused.parts.size() == fused.inputs().size() + 1;
    return alone && plain ? "" : "it has no such fusion";
  }

  absl::StatusOr<std::unique_ptr<Operator>> MakeAccepted(
      const Fused& fused, std::span<const Weights> weights) override {
    const FusionWeights gathered = FusionWeights::Of(fused, weights);
    if (const auto fusion = ConvFusion::Parse(fused))
      return composed::MakeConv(host_, *fusion, gathered);
    return composed::MakeStandalone(host_, fused, gathered);
  }

  const ComposedOptions options_;
  const std::shared_ptr<Device> device_;
  const std::unique_ptr<Primitives> primitives_;
  const composed::Host host_;
};

}  // namespace

std::unique_ptr<OperatorSet> MakeComposedSet(ComposedOptions options,
                                             std::shared_ptr<Device> device,
                                             std::unique_ptr<Primitives> primitives) {
  return std::make_unique<ComposedSet>(std::move(options), std::move(device),
                                       std::move(primitives));
}

}  // namespace vaestream
