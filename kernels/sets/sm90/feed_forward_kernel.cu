// All of a transformer's block that follows its attention; see FeedForwardParams.
//
// Blocks are persistent. One loader streams the weights, which two consumer warpgroups share. Each
// of those keeps the residual stream of 64 pixels in its accumulators, and adds each branch to it
// there. The hidden layer never leaves registers, and the norm's result goes no further than shared
// memory.
#include <algorithm>

#include "kernels/sets/sm90/launch.cuh"
#include "kernels/sets/sm90/linear_rows.cuh"
#include "kernels/sets/sm90/ring.cuh"

namespace vaestream::sm90 {
namespace {

constexpr int kConsumers = 2;
constexpr int kConsumerWarps = kConsumers * 4;
constexpr int kThreads = (kConsumers + 1) * kWarpgroupThreads;
constexpr int kTaskPixels = kConsumers * kLinearPixels;

// A stage is four steps of a product with kLinearWidth filters, or eight with half as many.
constexpr int kStageSteps = 4;
constexpr int kStageBytes = kStageSteps / 2 * kLinearWidth * kGroupRowBytes;
constexpr int kLayerStages = 2 * kGroups / kStageSteps;
constexpr int kHiddenFilters = 2 * kHiddenChunk;
constexpr int kHiddenStages = kGroups * kHiddenFilters * kGroupRowBytes / kStageBytes;
static_assert(kHiddenChunk == 16 * kStageSteps, "the layer after a chunk is one stage");

constexpr int kStages = 5;
constexpr int kNormedBytes = kGroups * kLinearPixels * kGroupRowBytes;
constexpr int kBarrierArea = 1024;
constexpr int kSharedBytes =
    1024 + kBarrierArea + kConsumers * kNormedBytes + kStages * kStageBytes;
static_assert(kSharedBytes <= 227 << 10, "the ring must fit one multiprocessor");

__device__ __forceinline__ uint32_t NormedArea(int consumer) {
  return AlignedSharedMemory() + kBarrierArea + consumer * kNormedBytes;
}

__device__ __forceinline__ Ring WeightRing() {
  return {NormedArea(kConsumers), AlignedSharedMemory(), kStages, kStageBytes};
}

__host__ __device__ int TasksInFrame(const FeedForwardParams& p) {
  return (p.pixels + kTaskPixels - 1) / kTaskPixels;
}

__device__ __forceinline__ void Load(const FeedForwardParams& p) {
  Ring ring = WeightRing();
  const int in_frame = TasksInFrame(p), tasks = in_frame * p.frames;
  const auto prefetch = [&](const void* const* pages, int task) {
    if (task >= tasks || pages[0] == nullptr) return;
    PrefetchPixels(pages[task / in_frame], task % in_frame * kTaskPixels, kTaskPixels, p.pixels);
  };
  const int before_context = kLayerStages + p.chunks * (kHiddenStages + 1);
  const int stages = before_context + (p.context[0] != nullptr ? kLayerStages : 0);
  for (auto task = static_cast<int>(blockIdx.x); task < tasks;
       task += static_cast<int>(gridDim.x)) {
#pragma unroll 1
    for (int stage = 0; stage < stages; ++stage, ring.Advance()) {
      ring.Claim(kStageBytes);
      LoadBytes(ring.data(), ring.full(),
                static_cast<const char*>(p.weights) + int64_t{stage} * kStageBytes, kStageBytes);
      if (stage == before_context / 2) prefetch(p.context, task);
      if (stage == before_context * 3 / 4) prefetch(p.residual, task + static_cast<int>(gridDim.x));
      if (stage == before_context - 1) prefetch(p.attended, task + static_cast<int>(gridDim.x));
    }
  }
}

template <typename T>
class Consumer {
 public:
  __device__ __forceinline__ Consumer(const FeedForwardParams& p, int index)
      : p_(p), index_(index) {}

  __device__ __forceinline__ void Run(int frame, const Rows<T>& rows) {
    ForEachVector(p_.first_bias, [&](int r, int group, const float (&bias)[8]) {
      const cuda::Vector<T> residual = rows.Load(p_.residual[frame], r, group);
#pragma unroll
      for (int c = 0; c < 8; ++c) stream_[SumIndex(r, group, c)] = residual[c] + bias[c];
    });
    AddLayer(p_.attended[frame], rows);
    StoreNormed();
#pragma unroll 1
    for (int chunk = 0; chunk < p_.chunks; ++chunk) AddChunk(chunk);
    if (p_.context[0] != nullptr) AddLayer(p_.context[frame], rows);
    ForEachVector(p_.last_bias, [&](int r, int group, const float (&bias)[8]) {
      float values[8];
#pragma unroll
      for (int c = 0; c < 8; ++c) values[c] = stream_[SumIndex(r, group, c)] + bias[c];
      rows.Store(p_.out[frame], kLinearWidth, r, group, values);
    });
  }

 private:
  // Visits the thread's vectors in the first `kCount` groups, each with its part of `by_channel`.
  template <int kCount = kGroups, typename Visit>
  static __device__ __forceinline__ void ForEachVector(const float* by_channel, Visit visit) {
#pragma unroll
    for (int group = 0; group < kCount; ++group) {
      float values[8];
      cuda::LoadFloats(by_channel + group * 32 + Quarter() * 8, values);
      visit(0, group, values);
      visit(1, group, values);
    }
  }

  // Calls `begin` with the stage and each of its steps, for `kCount` stages, and waits for all.
  template <int kCount, int kSteps, typename Begin>
  __device__ __forceinline__ void Multiply(Begin begin) {
    uint32_t used = 0;
#pragma unroll
    for (int stage = 0; stage < kCount; ++stage, ring_.Advance()) {
      ring_.Await();
      BeginProducts();
#pragma unroll
      for (int step = 0; step < kSteps; ++step) begin(stage * kSteps + step, step);
      CommitProducts();
      if (stage > 0) WaitForProducts<1>();
      Ring::Release(used);
      used = ring_.empty();
    }
    WaitForProducts<0>();
    Ring::Release(used);
  }

  template <int kSteps>
  __device__ __forceinline__ void AddToStream(uint32_t (&operand)[kSteps][4]) {
    PinRegisters(stream_);
    PinRegisters(operand);
    Multiply<kSteps / kStageSteps, kStageSteps>([&](int k, int step) {
      Product<T>(stream_, operand[k], PackedStep(ring_.data(), kLinearWidth, step));
    });
    PinRegisters(stream_);
  }

  __device__ __forceinline__ void AddLayer(const void* page, const Rows<T>& rows) {
    Operand operand;
    rows.Load(page, operand);
    AddToStream(operand);
  }

  // As a swizzled [group, pixel, 32 channels].
  __device__ __forceinline__ void StoreNormed() {
    float scales[2] = {};
#pragma unroll
    for (int i = 0; i < kLinearWidth / 2; ++i)
      scales[i / 2 % 2] = fmaf(stream_[i], stream_[i], scales[i / 2 % 2]);
#pragma unroll
    for (float& scale : scales) scale = cuda::InverseLength(SumAcrossRow(scale) + p_.epsilon);
    ForEachVector(p_.gamma, [&](int r, int group, const float (&gamma)[8]) {
      float values[8];
#pragma unroll
      for (int c = 0; c < 8; ++c) values[c] = stream_[SumIndex(r, group, c)] * scales[r] * gamma[c];
      const int row = RowOfProduct(r);
      StoreShared(NormedArea(index_) + (group * kLinearPixels + row) * kGroupRowBytes +
                      (Quarter() ^ (row / 2 % 4)) * 16,
                  cuda::Vector<T>::Pack(values).bits);
    });
    PublishToProducts(1 + index_);
  }

  __device__ __forceinline__ void AddChunk(int chunk) {
    float sums[kHiddenFilters / 2];
    ForEachVector<kHiddenFilters / 32>(p_.hidden_bias + chunk * kHiddenFilters,
                                       [&](int r, int group, const float (&bias)[8]) {
#pragma unroll
                                         for (int c = 0; c < 8; ++c)
                                           sums[SumIndex(r, group, c)] = bias[c];
                                       });
    PinRegisters(sums);
    Multiply<kHiddenStages, 2 * kGroups / kHiddenStages>([&](int k, int step) {
      Product<T>(sums, PackedStep(NormedArea(index_), kLinearPixels, k),
                 PackedStep(ring_.data(), kHiddenFilters, step));
    });
    PinRegisters(sums);
    const auto gated = [&](int i) {
      return cuda::Activate(sums[i] / 2, NormMode::kSilu) * sums[kHiddenChunk / 2 + i];
    };
    uint32_t hidden[kStageSteps][4];
#pragma unroll
    for (int i = 0; i < 4 * kStageSteps; ++i) {
      hidden[i / 4][i % 4] = cuda::PackPair<T>(gated(2 * i), gated(2 * i + 1));
    }
    AddToStream(hidden);
  }

  const FeedForwardParams& p_;
  const int index_;
  Ring ring_ = WeightRing();
  float stream_[kLinearWidth / 2];
};

template <typename T>
__global__ void __launch_bounds__(kThreads, 1)
    FeedForward(const __grid_constant__ FeedForwardParams p) {
  const int warp = WarpIndex();
  if (threadIdx.x == 0) WeightRing().Init(1, kConsumerWarps);
  PublishBarriers();
  WaitForPreviousKernel();
  if (warp < kConsumerWarps) {
    GrowRegisters<232>();
    Consumer<T> consumer(p, warp / 4);
    const int in_frame = TasksInFrame(p);
    for (auto task = static_cast<int>(blockIdx.x); task < in_frame * p.frames;
         task += static_cast<int>(gridDim.x)) {
      consumer.Run(task / in_frame,
                   {task % in_frame * kTaskPixels + warp / 4 * kLinearPixels, p.pixels});
    }
  } else {
    ShrinkRegisters<40>();
    if (threadIdx.x == kConsumerWarps * 32) Load(p);
  }
}

}  // namespace

cudaError_t LaunchFeedForward(const FeedForwardParams& params, DType dtype, int multiprocessors,
                              cudaStream_t stream) {
  return LaunchEarly(dtype == DType::kFp16 ? FeedForward<__half> : FeedForward<__nv_bfloat16>,
                     std::min(TasksInFrame(params) * params.frames, multiprocessors), kThreads,
                     kSharedBytes, stream, params);
}

}  // namespace vaestream::sm90
