#include <algorithm>

#include "absl/status/status_macros.h"
#include "kernels/sets/composed/operators.h"

namespace vaestream::composed {
namespace {

// The workspace is the fp32 scores of one block of queries, then their weights.
class BoundAttention final : public BoundOperator {
 public:
  BoundAttention(const Host& host, const Attention& attention, LaunchShape shape)
      : host_(host),
        attention_(attention),
        shape_(shape),
        tokens_(static_cast<int>(shape.extent.pixels())),
        pitch_(RoundUp(tokens_, 64)),
        block_(std::min(tokens_, RoundUp(CeilDiv(kScoresAtOnce, pitch_), 128))),
        scores_(int64_t{block_} * pitch_) {}

  size_t workspace_bytes() const override {
    return scores_ * (sizeof(float) + ByteSize(host_.dtype));
  }

  absl::Status Run(std::span<const Job> jobs, const RunContext& context) override {
    for (const Job& job : jobs) {
      for (int t = 0; t < shape_.frames; ++t) {
        for (int first = 0; first < tokens_; first += block_) {
          RETURN_IF_ERROR(RunBlock(static_cast<const std::byte*>(job.inputs[0][t]),
                                   static_cast<std::byte*>(job.outputs[0][t]), first,
                                   context.workspace));
        }
      }
      RETURN_IF_ERROR(
          context.Mark("attention", shape_.frames * attention_.Flops(shape_.extent), 0));
    }
    return absl::OkStatus();
  }

 private:
  static constexpr int kScoresAtOnce = 40 << 20;
  // Weights sum to this, not to 1, to keep those of large frames out of fp16's subnormal range.
  static constexpr float kWeightTotal = 1 << 14;

  absl::Status RunBlock(const std::byte* qkv, std::byte* out, int first, std::byte* workspace) {
    const int width = attention_.channels;
    const size_t head_bytes = width * ByteSize(host_.dtype);
    const int rows = std::min(block_, tokens_ - first);
    auto* scores = reinterpret_cast<float*>(workspace);
    void* weights = scores + scores_;
    RETURN_IF_ERROR(host_.primitives.MatMul({.m = rows,
                                             .n = tokens_,
                                             .k = width,
                                             .a = qkv + head_bytes * 3 * first,
                                             .a_pitch = 3 * width,
                                             .b = qkv + head_bytes,
                                             .b_pitch = 3 * width,
                                             .b_transposed = true,
                                             .c = scores,
                                             .c_pitch = pitch_,
                                             .c_is_fp32 = true,
                                             .scale = attention_.scale}));
    RETURN_IF_ERROR(
        host_.primitives.Softmax({scores, weights, rows, tokens_, pitch_, kWeightTotal}));
    return host_.primitives.MatMul({.m = rows,
                                    .n = width,
                                    .k = tokens_,
                                    .a = weights,
                                    .a_pitch = pitch_,
                                    .b = qkv + 2 * head_bytes,
                                    .b_pitch = 3 * width,
                                    .c = out + first * head_bytes,
                                    .c_pitch = width,
                                    .scale = 1 / kWeightTotal});
  }

  const Host& host_;
  const Attention attention_;
  const LaunchShape shape_;
  const int tokens_;
  const int pitch_;
  const int block_;
  const int64_t scores_;
};

}  // namespace

std::unique_ptr<BoundOperator> BindAttention(const Host& host, const Attention& attention,
                                             LaunchShape shape) {
  return std::make_unique<BoundAttention>(host, attention, shape);
}

}  // namespace vaestream::composed
