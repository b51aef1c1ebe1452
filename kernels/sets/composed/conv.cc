// A convolution is the library's products, and then one pass over their sums.
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "kernels/forms/quantize.h"
#include "kernels/sets/composed/operators.h"
#include "kernels/sets/composed/products.h"

namespace vaestream::composed {
namespace {

struct DeviceConv {
  const Host& host;
  ConvFusion fusion;
  Products products;
  Buffer bias;
  Buffer gamma;
  Buffer out_gain;
};

class BoundConv final : public BoundOperator {
 public:
  BoundConv(const DeviceConv& conv, LaunchShape shape, BoundProducts products)
      : conv_(conv),
        fusion_(conv.fusion),
        out_(fusion_.OutputShape(shape)),
        products_(std::move(products)),
        epilogue_(conv.host.primitives, conv.host.device, conv.host.dtype,
                  {.epilogue = fusion_.epilogue,
                   .sums_form = fusion_.in_form,
                   .shape = out_,
                   .channels = fusion_.out_channels(),
                   .time_split = fusion_.time_split,
                   .frames_in_plane = products_.frames_in_plane,
                   .bias = AsFloats(conv.bias),
                   .gamma = AsFloats(conv.gamma),
                   .int8_gain = AsFloats(conv.out_gain)}) {}

  size_t workspace_bytes() const override { return products_.workspace_bytes; }

  absl::Status Run(std::span<const Job> jobs, const RunContext& context) override {
    const auto sums = [&](const Job& job, int t) -> const void* {
      if (IsTile(fusion_.in_form, out_.frames)) return fusion_.PointPage(job, t);
      const int split = fusion_.time_split;
      return context.workspace + t / split * products_.sum_step +
             t % split * FrameBytes({1, 1}, fusion_.out_channels(), conv_.host.dtype);
    };
    for (const Job& job : jobs) {
      RETURN_IF_ERROR(products_.run(job, context));
      RETURN_IF_ERROR(fusion_.pixels ? ToPixels(job, context)
                                     : epilogue_.Run({&job, 1}, sums, context));
    }
    return absl::OkStatus();
  }

 private:
  absl::Status ToPixels(const Job& job, const RunContext& context) {
    const int patch = fusion_.pixels->patch;
    RETURN_IF_ERROR(conv_.host.primitives.ToPixels({.in = context.workspace,
                                                    .bias = AsFloats(conv_.bias),
                                                    .pixels = out_.frames * out_.extent.pixels(),
                                                    .width = out_.extent.width,
                                                    .channels = fusion_.out_channels(),
                                                    .patch = patch,
                                                    .taps = products_.pixel_taps,
                                                    .frame_pixels = out_.extent.pixels(),
                                                    .target = job.pixels}));
    const size_t written = PixelBytes(out_.extent.Scaled(patch), job.pixels.format);
    return context.Mark("pixels", 0, out_.frames * (products_.sum_step + written));
  }

  const DeviceConv& conv_;
  const ConvFusion& fusion_;
  const LaunchShape out_;
  const BoundProducts products_;
  const EpiloguePass epilogue_;
};

class ConvOperator final : public Operator {
 public:
  explicit ConvOperator(DeviceConv conv) : conv_(std::move(conv)) {}

 private:
  absl::StatusOr<std::unique_ptr<BoundOperator>> BindValid(LaunchShape shape,
                                                           std::optional<int> /*kernel*/) override {
    ASSIGN_OR_RETURN(BoundProducts products, conv_.products(shape, Flops(fused(), shape)));
    return std::make_unique<BoundConv>(conv_, shape, std::move(products));
  }

  const DeviceConv conv_;
};

// The filter that gives, from 8-bit levels held as numbers, what integer arithmetic would.
std::vector<float> FilterForLevels(const Conv& conv, const FusionWeights& weights) {
  auto [filter, scale] = QuantizeFilter(conv, *weights.conv, weights.in_gain);
  for (size_t i = 0; i < filter.size(); ++i) filter[i] *= scale[i / conv.filter_size()];
  return std::move(filter);
}

absl::StatusOr<Products> ChooseProducts(const Host& host, const ConvFusion& fusion,
                                        const FusionWeights& weights) {
  constexpr int kFewFilters = 16;
  if (fusion.in_form == Form::kInt8) {
    return DirectProducts(host, fusion, FilterForLevels(fusion.conv, weights));
  }
  const std::span<const float> filter = weights.conv->filter;
  if (fusion.in_form == Form::kBands) return BandProducts(host, fusion, filter);
  if (fusion.in_form != Form::kPlain) return TileProducts(host, fusion, filter);
  const Window& window = fusion.conv.window;
  if (window.space == Padding::kZeros) {
    if (fusion.upsample == 2 && window.halo == 1) return FoldedProducts(host, fusion, filter);
    if (fusion.upsample == 1 && fusion.pixels && fusion.conv.out_channels <= kFewFilters) {
      return PixelProducts(host, fusion, filter);
    }
  }
  return DirectProducts(host, fusion, filter);
}

}  // namespace

absl::StatusOr<std::unique_ptr<Operator>> MakeConv(const Host& host, const ConvFusion& fusion,
                                                   const FusionWeights& weights) {
  DeviceConv made = {.host = host, .fusion = fusion};
  ASSIGN_OR_RETURN(made.products, ChooseProducts(host, fusion, weights));
  ASSIGN_OR_RETURN(made.bias, host.device.Upload(weights.conv->bias, DType::kFp32));
  ASSIGN_OR_RETURN(made.gamma, host.device.Upload(weights.gamma, DType::kFp32));
  ASSIGN_OR_RETURN(made.out_gain, host.device.Upload(weights.out_gain, DType::kFp32));
  return std::make_unique<ConvOperator>(std::move(made));
}

}  // namespace vaestream::composed
