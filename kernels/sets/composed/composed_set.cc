#include "kernels/sets/composed/composed_set.h"

#include <algorithm>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "kernels/sets/composed/operators.h"

namespace vaestream {
namespace {

using composed::Host;

class BoundSpread final : public BoundOperator {
 public:
  BoundSpread(const Host& host, const OpSpec& spec, OpShape shape)
      : host_(host), spec_(spec), shape_(shape) {}

  size_t workspace_bytes() const override { return 0; }

  absl::Status Run(std::span<const Job> jobs, const RunContext& context) override {
    SpreadArgs args = {.frames = shape_.frames,
                       .extent = shape_.extent,
                       .in_channels = spec_.in_channels,
                       .out_channels = spec_.out_channels,
                       .upsample = spec_.upsample,
                       .time_split = spec_.time_split,
                       .repeats = spec_.repeats};
    for (const Job& job : jobs) {
      std::ranges::copy(job.input, args.in);
      std::ranges::copy(job.raw, args.out);
      RETURN_IF_ERROR(host_.primitives.Spread(args));
    }
    const OpShape out = OutputShape(spec_, shape_);
    const size_t bytes = shape_.frames * FrameBytes(shape_.extent, spec_.in_channels, host_.dtype) +
                         out.frames * FrameBytes(out.extent, spec_.out_channels, host_.dtype);
    return context.Mark("spread", 0, static_cast<double>(jobs.size() * bytes));
  }

 private:
  const Host& host_;
  const OpSpec& spec_;
  const OpShape shape_;
};

class WeightlessOperator final : public Operator {
 public:
  WeightlessOperator(const Host& host, const OpSpec& spec) : Operator(spec), host_(host) {}

 private:
  absl::StatusOr<std::unique_ptr<BoundOperator>> BindValid(OpShape shape) override {
    if (spec().kind == OpKind::kAttention) return composed::BindAttention(host_, spec(), shape);
    return std::make_unique<BoundSpread>(host_, spec(), shape);
  }

  const Host& host_;
};

class ComposedSet final : public OperatorSet {
 public:
  ComposedSet(std::string name, DType dtype, std::shared_ptr<Device> device,
              std::unique_ptr<Primitives> primitives)
      : name_(std::move(name)),
        device_(std::move(device)),
        primitives_(std::move(primitives)),
        host_{*device_, dtype, *primitives_} {}

  std::string_view name() const override { return name_; }
  DType dtype() const override { return host_.dtype; }
  Device& device() const override { return *device_; }

  absl::Status CanUse(const OpSpec& spec) const override {
    RETURN_IF_ERROR(Validate(spec));
    if (primitives_->Takes(spec.in_form) && primitives_->Takes(spec.out_form)) {
      return absl::OkStatus();
    }
    return absl::UnimplementedError(absl::StrCat(name_, " declines ", Describe(spec),
                                                 ": it lacks that form in ", Name(dtype())));
  }

 private:
  absl::StatusOr<std::unique_ptr<Operator>> MakeAccepted(const OpSpec& spec,
                                                         const OpWeights& weights) override {
    if (spec.kind == OpKind::kConv) return composed::MakeConv(host_, spec, weights);
    return std::make_unique<WeightlessOperator>(host_, spec);
  }

  const std::string name_;
  const std::shared_ptr<Device> device_;
  const std::unique_ptr<Primitives> primitives_;
  const Host host_;
};

}  // namespace

std::unique_ptr<OperatorSet> MakeComposedSet(std::string name, DType dtype,
                                             std::shared_ptr<Device> device,
                                             std::unique_ptr<Primitives> primitives) {
  return std::make_unique<ComposedSet>(std::move(name), dtype, std::move(device),
                                       std::move(primitives));
}

}  // namespace vaestream
