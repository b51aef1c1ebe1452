// A norm, a linear layer, and then each head's norm and rotary embedding, in one pass over memory.
//
// Blocks are persistent, and each keeps one block of filters in shared memory. Its warpgroups work
// by themselves, on 64 pixels and one head at a time. The first norm only scales each pixel, so it
// is applied to the sums.
#include <numbers>

#include "kernels/sets/sm90/launch.cuh"
#include "kernels/sets/sm90/linear_rows.cuh"
#include "kernels/sets/sm90/ring.cuh"

namespace vaestream::sm90 {
namespace {

constexpr int kWarpgroups = 3;
constexpr int kThreads = kWarpgroups * kWarpgroupThreads;
constexpr int kWeightBytes = kGroups * kLinearWidth * kGroupRowBytes;
constexpr int kBarrierArea = 1024;
constexpr int kSharedBytes = 1024 + kBarrierArea + kWeightBytes;
constexpr int kPairs = kRotatedHead / 2;
constexpr float kTurn = 2 * std::numbers::pi_v<float>;

// What lanes look up at different places. Angles are in turns.
struct Tables {
  alignas(16) float bias[kLinearWidth];
  alignas(16) float gamma[kRotatedHead];
  alignas(16) float per_row[kPairs];
  alignas(16) float per_column[kPairs];
  alignas(16) float time[kMaxFrames][kPairs];

  __device__ __forceinline__ void Fill(const ProjectionParams& p, int block) {
    const unsigned i = threadIdx.x;
    if (i < kLinearWidth) bias[i] = p.bias[block * kLinearWidth + i];
    if (i < kRotatedHead) gamma[i] = p.rope.gamma[i];
    if (i < kPairs) per_row[i] = p.rope.per_row[i] / kTurn;
    if (i < kPairs) per_column[i] = p.rope.per_column[i] / kTurn;
    if (i < kMaxFrames * kPairs)
      time[i / kPairs][i % kPairs] = p.rope.time[i / kPairs][i % kPairs] / kTurn;
  }
};
static_assert(kThreads >= kMaxFrames * kPairs, "one thread fills each element");

// A thread's part of one head of one pixel.
using Head = float[kRotatedHead / 32][8];

__device__ __forceinline__ void Rotate(const RopeArgs& rope, const Tables& tables, int frame,
                                       float2 place, Head& head) {
  float squares = 0;
#pragma unroll
  for (int i = 0; i < 16; ++i) squares = fmaf(head[i / 8][i % 8], head[i / 8][i % 8], squares);
  const float inverse = cuda::InverseLength(SumAcrossRow(squares) + rope.epsilon);
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    const int pair = i / 4 * 16 + Quarter() * 4 + i % 4;
    const float turns = fmaf(place.x, tables.per_column[pair],
                             fmaf(place.y, tables.per_row[pair], tables.time[frame][pair]));
    // The fast sine is exact enough within half a turn of zero.
    float sine = 0, cosine = 0;
    __sincosf((turns - rintf(turns)) * kTurn, &sine, &cosine);
    float* values = &head[i / 4][i % 4 * 2];
    const float even = values[0] * inverse * tables.gamma[2 * pair];
    const float odd = values[1] * inverse * tables.gamma[2 * pair + 1];
    values[0] = even * cosine - odd * sine;
    values[1] = even * sine + odd * cosine;
  }
}

template <typename T>
__device__ __forceinline__ float InverseLength(const Operand& operand, int r, float epsilon) {
  float squares = 0;
#pragma unroll
  for (int i = 0; i < 4 * kGroups; ++i) {
    const float2 pair = cuda::UnpackPair<T>(operand[i / 2][i % 2 * 2 + r]);
    squares = fmaf(pair.x, pair.x, fmaf(pair.y, pair.y, squares));
  }
  return cuda::InverseLength(SumAcrossRow(squares) + epsilon);
}

template <typename T>
__device__ __forceinline__ void ProjectRows(const ProjectionParams& p, const Tables& tables,
                                            uint32_t weights, int block, int frame,
                                            const Rows<T>& rows) {
  Operand operand;
  rows.Load(p.rope.in[frame], operand);
  float scales[2];
  float2 places[2];
#pragma unroll
  for (int r = 0; r < 2; ++r) {
    scales[r] = p.normed ? InverseLength<T>(operand, r, p.epsilon) : 1;
    const int x = rows.pixel(r) % p.rope.extent.width, y = rows.pixel(r) / p.rope.extent.width;
    places[r] = {static_cast<float>(x), static_cast<float>(y)};
  }
#pragma unroll 1
  for (int first = 0; first < kLinearWidth; first += kRotatedHead) {
    float sums[kRotatedHead / 2] = {};
    PinRegisters(sums);
    PinRegisters(operand);
    BeginProducts();
#pragma unroll
    for (int k = 0; k < 2 * kGroups; ++k) {
      Product<T>(sums, operand[k], PackedStep(weights + first * kGroupRowBytes, kLinearWidth, k));
    }
    CommitProducts();
    WaitForProducts<0>();
    PinRegisters(sums);
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      Head head;
#pragma unroll
      for (int i = 0; i < 16; ++i) {
        head[i / 8][i % 8] = fmaf(sums[SumIndex(r, i / 8, i % 8)], scales[r],
                                  tables.bias[first + i / 8 * 32 + Quarter() * 8 + i % 8]);
      }
      if (block == 0) Rotate(p.rope, tables, frame, places[r], head);
#pragma unroll
      for (int group = 0; group < kRotatedHead / 32; ++group) {
        rows.Store(p.rope.out[frame], p.rope.channels, r, block * kGroups + first / 32 + group,
                   head[group]);
      }
    }
  }
}

// Grid: (blocks of filters, shares of the pixels).
template <typename T>
__global__ void __launch_bounds__(kThreads, 1) Project(const __grid_constant__ ProjectionParams p) {
  __shared__ Tables tables;
  const auto block = static_cast<int>(blockIdx.x);
  const Ring weights(AlignedSharedMemory() + kBarrierArea, AlignedSharedMemory(), 1, kWeightBytes);
  if (threadIdx.x == 0) weights.Init(1, 1);
  tables.Fill(p, block);
  PublishBarriers();
  if (threadIdx.x == 0) {
    weights.Claim(kWeightBytes);
    LoadBytes(weights.data(), weights.full(),
              static_cast<const char*>(p.weights) + int64_t{block} * kWeightBytes, kWeightBytes);
  }
  weights.Await();
  WaitForPreviousKernel();

  const int pixels = p.rope.extent.height * p.rope.extent.width;
  const int in_frame = (pixels + kLinearPixels - 1) / kLinearPixels;
  const int tasks = in_frame * p.rope.frames, stride = static_cast<int>(gridDim.y) * kWarpgroups;
  for (int task = static_cast<int>(blockIdx.y) * kWarpgroups + WarpIndex() / 4; task < tasks;
       task += stride) {
    if (const int next = task + stride; next < tasks && threadIdx.x % kWarpgroupThreads == 0) {
      PrefetchPixels(p.rope.in[next / in_frame], next % in_frame * kLinearPixels, kLinearPixels,
                     pixels);
    }
    ProjectRows<T>(p, tables, weights.data(), block, task / in_frame,
                   {task % in_frame * kLinearPixels, pixels});
  }
}

}  // namespace

cudaError_t LaunchProjection(const ProjectionParams& params, DType dtype, int multiprocessors,
                             cudaStream_t stream) {
  const int blocks = params.rope.channels / kLinearWidth;
  return LaunchEarly(dtype == DType::kFp16 ? Project<__half> : Project<__nv_bfloat16>,
                     dim3(blocks, CeilDiv(multiprocessors, blocks)), kThreads, kSharedBytes, stream,
                     params);
}

}  // namespace vaestream::sm90
