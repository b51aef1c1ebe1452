#include "kernels/sets/sm90/sm90_set.h"

#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "kernels/sets/sm90/attention_params.h"
#include "kernels/sets/sm90/operators.h"

namespace vaestream::sm90 {
namespace {

class Sm90Set final : public OperatorSet {
 public:
  Sm90Set(std::shared_ptr<cuda::CudaDevice> device, DType dtype)
      : device_(std::move(device)), dtype_(dtype) {}

  std::string_view name() const override { return "sm90"; }
  DType dtype() const override { return dtype_; }
  Device& device() const override { return *device_; }

  absl::Status CanUse(const OpSpec& spec) const override {
    RETURN_IF_ERROR(Validate(spec));
    const auto decline = [&](std::string_view why) {
      return absl::UnimplementedError(absl::StrCat("sm90 declines ", Describe(spec), ": ", why));
    };
    if (ByteSize(dtype_) != 2) return decline("it computes in fp16 or bf16");
    if (spec.kind == OpKind::kSpread) return decline("it only moves data");
    if (dtype_ != DType::kFp16 && (spec.in_form != Form::kPlain || spec.out_form != Form::kPlain)) {
      return decline("its forms are for fp16");
    }
    if (spec.kind == OpKind::kAttention && spec.out_channels != kHeadSize) {
      return decline(absl::StrCat("its head size is ", kHeadSize));
    }
    const bool foldable = spec.upsample == 2 && spec.space_taps == 3 && spec.time_split == 1;
    if (spec.upsample > 1 && !foldable)
      return decline("it folds only 2x upsampling, into 3x3 taps");
    if (spec.pixels && spec.time_taps != 3)
      return decline("its pixels come from causal convolutions");
    return absl::OkStatus();
  }

 private:
  absl::StatusOr<std::unique_ptr<Operator>> MakeAccepted(const OpSpec& spec,
                                                         const OpWeights& weights) override {
    if (spec.kind == OpKind::kAttention) return MakeAttention(*device_, dtype_, spec);
    return MakeConv(*device_, dtype_, spec, weights);
  }

  const std::shared_ptr<cuda::CudaDevice> device_;
  const DType dtype_;
};

}  // namespace

std::unique_ptr<OperatorSet> OpenSm90Set(std::shared_ptr<cuda::CudaDevice> device, DType dtype) {
  return std::make_unique<Sm90Set>(std::move(device), dtype);
}

}  // namespace vaestream::sm90
