#include <algorithm>
#include <cstdlib>

#include "absl/status/status_macros.h"
#include "kernels/sets/sm90/attention_params.h"
#include "kernels/sets/sm90/operators.h"
#include "kernels/sets/sm90/tensor_map.h"

namespace vaestream::sm90 {
namespace {

// How many tiles of keys make one range. The split changes rounding, so it depends on the frame's
// size alone, and not on how many frames share a launch.
int TilesInRange(int tokens, int multiprocessors) {
  // What a block's start and its partial results cost, in tiles.
  constexpr int kOverhead = 24;
  const int tiles = CeilDiv(tokens, kKeysInTile);
  const auto cost = [&](int length) {
    const int blocks = CeilDiv(tokens, kQueriesInBlock) * CeilDiv(tiles, length);
    return int64_t{CeilDiv(blocks, multiprocessors)} * (length + kOverhead);
  };
  int best = tiles;
  for (int ranges = 2; ranges <= 5; ++ranges) {
    if (cost(CeilDiv(tiles, ranges)) < cost(best)) best = CeilDiv(tiles, ranges);
  }
  return best;
}

class BoundAttention final : public BoundOperator {
 public:
  BoundAttention(cuda::CudaDevice& device, DType dtype, const Attention& attention,
                 LaunchShape shape)
      : device_(device),
        dtype_(dtype),
        attention_(attention),
        shape_(shape),
        tokens_(static_cast<int>(shape.extent.pixels())),
        tiles_in_range_(TilesInRange(tokens_, device.multiprocessors())),
        ranges_(CeilDiv(tokens_, tiles_in_range_ * kKeysInTile)),
        frames_at_once_(std::clamp(kTokensAtOnce / tokens_, 1, kMaxAttentionFrames)) {}

  size_t workspace_bytes() const override {
    return sizeof(float) * kPartialFloats * ranges_ * tokens_ * frames_at_once_;
  }

  absl::Status Run(std::span<const Job> jobs, const RunContext& context) override {
    AttentionParams params = {.tokens = tokens_,
                              .scale = attention_.scale,
                              .ranges = ranges_,
                              .tiles_in_range = tiles_in_range_,
                              .partials = reinterpret_cast<float*>(context.workspace)};
    const PagedTensor qkv(jobs);
    ASSIGN_OR_RETURN(params.qkv, qkv.Encode({1, tokens_}, 3 * attention_.channels, 2,
                                            {1, kKeysInTile}, 2 * kBoxChannels));
    const int total = static_cast<int>(jobs.size()) * shape_.frames;
    for (int first = 0; first < total; first += frames_at_once_) {
      params.frames = std::min(frames_at_once_, total - first);
      for (int i = 0; i < params.frames; ++i) {
        const auto [job, frame] = std::div(first + i, shape_.frames);
        params.pages[i] = qkv.Handle(jobs[job].inputs[0][frame]);
        params.out[i] = jobs[job].outputs[0][frame];
      }
      RETURN_IF_ERROR(
          cuda::ToStatus(LaunchAttention(params, dtype_, device_.stream()), "launching attention"));
    }
    return context.Mark("attention", total * attention_.Flops(shape_.extent), 0);
  }

 private:
  // Small frames share a launch up to this many tokens, which bounds the workspace.
  static constexpr int kTokensAtOnce = 8192;

  cuda::CudaDevice& device_;
  const DType dtype_;
  const Attention attention_;
  const LaunchShape shape_;
  const int tokens_;
  const int tiles_in_range_;
  const int ranges_;
  const int frames_at_once_;
};

class AttentionOperator final : public Operator {
 public:
  AttentionOperator(cuda::CudaDevice& device, DType dtype, const Attention& attention)
      : device_(device), dtype_(dtype), attention_(attention) {}

 private:
  absl::StatusOr<std::unique_ptr<BoundOperator>> BindValid(LaunchShape shape,
                                                           std::optional<int> /*kernel*/) override {
    return std::make_unique<BoundAttention>(device_, dtype_, attention_, shape);
  }

  cuda::CudaDevice& device_;
  const DType dtype_;
  const Attention attention_;
};

}  // namespace

std::unique_ptr<Operator> MakeAttention(cuda::CudaDevice& device, DType dtype,
                                        const Attention& attention) {
  return std::make_unique<AttentionOperator>(device, dtype, attention);
}

}  // namespace vaestream::sm90
