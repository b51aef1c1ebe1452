// The operators for the pieces of block_fusion.h.
#include <algorithm>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "kernels/sets/bound_pass.h"
#include "kernels/sets/rope_plan.h"
#include "kernels/sets/sm90/linear_params.h"
#include "kernels/sets/sm90/neighborhood_params.h"
#include "kernels/sets/sm90/operators.h"
#include "kernels/sets/sm90/packing.h"
#include "kernels/sets/sm90/tensor_map.h"

namespace vaestream::sm90 {
namespace {

// Packs pieces of linear layers end to end.
class WeightStream {
 public:
  explicit WeightStream(DType dtype) : dtype_(dtype) {}

  // `weight` takes a filter and a channel. An operand in registers has its channels in the order
  // that sums have their filters.
  void Append(int filters, int channels, bool for_registers,
              absl::FunctionRef<float(int, int)> weight) {
    std::vector<float> filter;
    filter.reserve(int64_t{filters} * channels);
    for (int f = 0; f < filters; ++f) {
      for (int c = 0; c < channels; ++c)
        filter.push_back(weight(f, for_registers ? FilterOfColumn(c) : c));
    }
    const Packing packing = {.filters = filters, .columns = filters, .channels = channels};
    bytes_.resize(bytes_.size() + packing.bytes());
    packing.Pack(filter, dtype_, std::span(bytes_).last(packing.bytes()));
  }

  std::span<const std::byte> bytes() const { return bytes_; }

 private:
  const DType dtype_;
  std::vector<std::byte> bytes_;
};

class NeighborhoodOperator final : public Operator {
 public:
  NeighborhoodOperator(cuda::CudaDevice& device, DType dtype, const BlockFusion& fusion)
      : device_(device), dtype_(dtype), fusion_(fusion) {}

  absl::Status Upload(std::span<const Weights> weights) {
    if (fusion_.projection == kAbsent) return absl::OkStatus();
    const Weights& linear = weights[fusion_.projection];
    WeightStream stream(dtype_);
    for (int64_t first = 0; first < std::ssize(linear.bias); first += kLinearWidth) {
      stream.Append(kLinearWidth, kLinearWidth, /*for_registers=*/true, [&](int f, int c) {
        const float gamma = fusion_.norm == kAbsent ? 1 : weights[fusion_.norm].gamma[c];
        return linear.filter[(first + f) * kLinearWidth + c] * gamma;
      });
    }
    ASSIGN_OR_RETURN(weights_, device_.Upload(stream.bytes()));
    ASSIGN_OR_RETURN(bias_, device_.Upload(linear.bias, DType::kFp32));
    ASSIGN_OR_RETURN(gamma_, device_.Upload(weights[fusion_.rope].gamma, DType::kFp32));
    return absl::OkStatus();
  }

 private:
  template <typename T>
  const T& Part(int number) const {
    return std::get<T>(fused().parts[number].op);
  }

  absl::StatusOr<std::unique_ptr<BoundOperator>> BindValid(LaunchShape shape,
                                                           std::optional<int> /*kernel*/) override {
    const bool projects = fusion_.projection != kAbsent, attends = fusion_.attention != kAbsent;
    const auto launch = [=, this](const Job& job) -> absl::Status {
      if (projects) {
        RETURN_IF_ERROR(Project(shape, job));
      }
      if (!attends) return absl::OkStatus();
      // Queries that are made here wait in the output's pages.
      return Attend(shape, job, projects ? 1 : 0, projects ? job.outputs[0] : job.inputs[1]);
    };
    const std::vector<ValueShape> shapes = fused().shapes();
    int64_t channels =
        int64_t{shapes.back().channels} * shape.frames * (projects && attends ? 3 : 1);
    for (const int part : fused().inputs()) {
      channels += int64_t{shapes[part].channels} * fused().InputPages(part, shape.frames);
    }
    return std::make_unique<BoundPass>(attends ? "attention" : "projection",
                                       channels * FrameBytes(shape.extent, 1, dtype_), launch,
                                       Flops(fused(), shape));
  }

  absl::Status Project(LaunchShape shape, const Job& job) const {
    const RopePlan plan(Part<QkNormRope>(fusion_.rope), Part<Conv>(fusion_.projection).out_channels,
                        AsFloats(gamma_), shape);
    const bool normed = fusion_.norm != kAbsent;
    const ProjectionParams params = {plan.For(job), weights_.get(), AsFloats(bias_), normed,
                                     normed ? Part<Norm>(fusion_.norm).epsilon : 0};
    return cuda::ToStatus(
        LaunchProjection(params, dtype_, device_.multiprocessors(), device_.stream()),
        "launching a projection");
  }

  // `keys` is the number of that input.
  absl::Status Attend(LaunchShape shape, const Job& job, int keys, const Pages& queries) const {
    const auto& attention = Part<NeighborhoodAttention>(fusion_.attention);
    const auto [height, width] = shape.extent;
    NeighborhoodParams params = {.frames = shape.frames,
                                 .extent = shape.extent,
                                 .box = {std::min(kBoxSide, height), std::min(kBoxSide, width)},
                                 .channels = attention.channels,
                                 .time_taps = attention.window.time_taps(),
                                 .tasks_in_time = CeilDiv(shape.frames, kBrick),
                                 .tasks_across = CeilDiv(width, kBrick),
                                 .tasks_down = CeilDiv(height, kBricks * kBrick)};
    params.tasks = params.tasks_in_time * params.tasks_across * params.tasks_down *
                   (attention.channels / kNeighborhoodHead);
    const PagedTensor tensor({&job, 1}, keys);
    ASSIGN_OR_RETURN(params.keys, tensor.Encode(shape.extent, 2 * attention.channels, 2, kKeyBox,
                                                2 * kNeighborhoodHead));
    tensor.Handles(job.inputs[keys], params.pages);
    std::ranges::copy(queries, params.queries);
    std::ranges::copy(job.outputs[0], params.out);
    const int blocks = std::min(params.tasks, device_.multiprocessors());
    return cuda::ToStatus(LaunchNeighborhood(params, dtype_, blocks, device_.stream()),
                          "launching attention");
  }

  cuda::CudaDevice& device_;
  const DType dtype_;
  const BlockFusion fusion_;
  Buffer weights_;
  Buffer bias_;
  Buffer gamma_;
};

class FeedForwardOperator final : public Operator {
 public:
  FeedForwardOperator(cuda::CudaDevice& device, DType dtype, const BlockFusion& fusion)
      : device_(device), dtype_(dtype), fusion_(fusion) {}

  absl::Status Upload(std::span<const Weights> weights) {
    const Weights &hidden = weights[fusion_.hidden], &last = weights[fusion_.last];
    const int64_t width = std::ssize(hidden.bias) / 2;
    chunks_ = static_cast<int>(width / kHiddenChunk);
    WeightStream stream(dtype_);
    const auto append_layer = [&](const Weights& layer) {
      stream.Append(kLinearWidth, kLinearWidth, /*for_registers=*/true,
                    [&](int f, int c) { return layer.filter[f * kLinearWidth + c]; });
    };
    std::vector<float> hidden_bias, last_bias = last.bias;
    append_layer(weights[fusion_.first]);
    for (int64_t first = 0; first < width; first += kHiddenChunk) {
      const auto source = [&](int f) {
        return f / kHiddenChunk * width + first + f % kHiddenChunk;
      };
      for (int f = 0; f < 2 * kHiddenChunk; ++f) hidden_bias.push_back(hidden.bias[source(f)]);
      stream.Append(2 * kHiddenChunk, kLinearWidth, /*for_registers=*/false,
                    [&](int f, int c) { return hidden.filter[source(f) * kLinearWidth + c]; });
      stream.Append(kLinearWidth, kHiddenChunk, /*for_registers=*/true,
                    [&](int f, int c) { return last.filter[f * width + first + c]; });
    }
    if (fusion_.context != kAbsent) {
      append_layer(weights[fusion_.context]);
      std::ranges::transform(last_bias, weights[fusion_.context].bias, last_bias.begin(),
                             std::plus());
    }
    ASSIGN_OR_RETURN(weights_, device_.Upload(stream.bytes()));
    ASSIGN_OR_RETURN(first_bias_, device_.Upload(weights[fusion_.first].bias, DType::kFp32));
    ASSIGN_OR_RETURN(hidden_bias_, device_.Upload(hidden_bias, DType::kFp32));
    ASSIGN_OR_RETURN(last_bias_, device_.Upload(last_bias, DType::kFp32));
    ASSIGN_OR_RETURN(gamma_, device_.Upload(weights[fusion_.norm].gamma, DType::kFp32));
    return absl::OkStatus();
  }

 private:
  absl::StatusOr<std::unique_ptr<BoundOperator>> BindValid(LaunchShape shape,
                                                           std::optional<int> /*kernel*/) override {
    FeedForwardParams params = {.frames = shape.frames,
                                .pixels = static_cast<int>(shape.extent.pixels()),
                                .weights = weights_.get(),
                                .chunks = chunks_,
                                .first_bias = AsFloats(first_bias_),
                                .hidden_bias = AsFloats(hidden_bias_),
                                .last_bias = AsFloats(last_bias_),
                                .gamma = AsFloats(gamma_),
                                .epsilon = std::get<Norm>(fused().parts[fusion_.norm].op).epsilon};
    const auto launch = [params, this](const Job& job) mutable {
      std::ranges::copy(job.inputs[0], params.attended);
      std::ranges::copy(job.inputs[1], params.residual);
      if (fusion_.context != kAbsent) std::ranges::copy(job.inputs[2], params.context);
      std::ranges::copy(job.outputs[0], params.out);
      return cuda::ToStatus(
          LaunchFeedForward(params, dtype_, device_.multiprocessors(), device_.stream()),
          "launching an MLP");
    };
    const size_t frames = (fused().inputs().size() + 1) * shape.frames;
    return std::make_unique<BoundPass>("mlp",
                                       frames * FrameBytes(shape.extent, kLinearWidth, dtype_),
                                       launch, Flops(fused(), shape));
  }

  cuda::CudaDevice& device_;
  const DType dtype_;
  const BlockFusion fusion_;
  int chunks_ = 0;
  Buffer weights_;
  Buffer first_bias_;
  Buffer hidden_bias_;
  Buffer last_bias_;
  Buffer gamma_;
};

}  // namespace

Requirements BlockRequirements(const BlockFusion& fusion) {
  Requirements needs = {.most_frames = kMaxFrames};
  if (fusion.first != kAbsent) needs.in_place_input = 1;
  return needs;
}

absl::StatusOr<std::unique_ptr<Operator>> MakeBlock(cuda::CudaDevice& device, DType dtype,
                                                    const BlockFusion& fusion,
                                                    std::span<const Weights> weights) {
  const auto upload = [&](auto made) -> absl::StatusOr<std::unique_ptr<Operator>> {
    RETURN_IF_ERROR(made->Upload(weights));
    return made;
  };
  return fusion.first != kAbsent
             ? upload(std::make_unique<FeedForwardOperator>(device, dtype, fusion))
             : upload(std::make_unique<NeighborhoodOperator>(device, dtype, fusion));
}

}  // namespace vaestream::sm90
