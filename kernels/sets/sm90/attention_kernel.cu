// Single-head attention whose scores never leave registers.
//
// A block takes 128 queries and one range of keys. One loader streams tiles of keys and values in
// turn; two consumer warpgroups, with 64 queries each, keep a running softmax over them. A second
// kernel merges the ranges.
#include "kernels/sets/cuda/elements.cuh"
#include "kernels/sets/sm90/attention_params.h"
#include "kernels/sets/sm90/launch.cuh"
#include "kernels/sets/sm90/ring.cuh"
#include "kernels/sets/sm90/wgmma.cuh"

namespace vaestream::sm90 {
namespace {

constexpr int kConsumerWarps = kQueriesInBlock / 16;
constexpr int kThreads = kConsumerWarps * 32 + kWarpgroupThreads;

// Tiles are stored as kBoxes slabs of [tokens, 64 channels].
constexpr int kBoxes = kHeadSize / kBoxChannels;
constexpr int kTokenBytes = kBoxChannels * 2;
constexpr int kKeySlabBytes = kKeysInTile * kTokenBytes;
constexpr int kQuerySlabBytes = kQueriesInBlock * kTokenBytes;
constexpr int kStages = 5;
constexpr int kBarrierArea = 1024;
constexpr int kSharedBytes =
    1024 + kBarrierArea + kBoxes * (kQuerySlabBytes + kStages * kKeySlabBytes);
static_assert(kSharedBytes <= 227 << 10, "the queries and the ring must fit one multiprocessor");

constexpr int kHalf = kHeadSize / 2;  // The N of one product with the values.

__device__ __forceinline__ Ring QueryRing() {
  return {AlignedSharedMemory() + kBarrierArea, AlignedSharedMemory(), 1, kBoxes * kQuerySlabBytes};
}

__device__ __forceinline__ Ring KeyValueRing() {
  return QueryRing().Next(kStages, kBoxes * kKeySlabBytes);
}

// Grid: (blocks of queries, ranges of keys, frames).
struct Share {
  int first_query;
  int first_key;
  int end_key;

  __device__ explicit Share(const AttentionParams& p)
      : first_query(blockIdx.x * kQueriesInBlock),
        first_key(blockIdx.y * p.tiles_in_range * kKeysInTile),
        end_key(min(p.tokens, first_key + p.tiles_in_range * kKeysInTile)) {}
};

__device__ __forceinline__ void Load(const AttentionParams& p) {
  const Share share(p);
  // `part` is 0 for queries, 1 for keys and 2 for values.
  const auto load_tile = [&](uint32_t to, uint32_t barrier, int slab_bytes, int part, int token) {
    for (int box = 0; box < kBoxes; ++box) {
      LoadBox(to + box * slab_bytes, barrier, p.qkv, part * kHeadSize + box * kBoxChannels, token,
              0, p.pages[blockIdx.z]);
    }
  };
  const Ring queries = QueryRing();
  queries.Claim(kBoxes * kQuerySlabBytes);
#pragma unroll 1
  for (int row = 0; row < kQueriesInBlock; row += kKeysInTile) {
    load_tile(queries.data() + row * kTokenBytes, queries.full(), kQuerySlabBytes, 0,
              share.first_query + row);
  }
  Ring ring = KeyValueRing();
  for (int key = share.first_key; key < share.end_key; key += kKeysInTile) {
    for (int part = 1; part <= 2; ++part) {
      ring.Claim(kBoxes * kKeySlabBytes);
      load_tile(ring.data(), ring.full(), kKeySlabBytes, part, key);
      ring.Advance();
    }
  }
}

// The running softmax of a thread's two queries. Exponents are in base 2.
template <typename T>
struct RunningSums {
  using Scores = float[1][kKeysInTile / 2];

  float out[2][kHalf / 2] = {};
  float highest[2] = {-INFINITY, -INFINITY};
  float total[2] = {};  // Of this lane's columns alone.

  // Turns scores into weights, the first `keys` of which exist.
  __device__ __forceinline__ void Weigh(Scores& scores, float scale, int keys) {
    float top[2] = {highest[0], highest[1]};
#pragma unroll
    for (int i = 0; i < kKeysInTile / 2; ++i) {
      const int key = i / 4 * 8 + threadIdx.x % 4 * 2 + i % 2;
      scores[0][i] = key < keys ? scores[0][i] * scale : -INFINITY;
      top[i / 2 % 2] = fmaxf(top[i / 2 % 2], scores[0][i]);
    }
#pragma unroll
    for (float& value : top) value = AcrossRow(value, [](float a, float b) { return fmaxf(a, b); });
    // After the first few tiles a new highest score is rare, and so is this costly branch.
    if (__any_sync(~0U, top[0] > highest[0] || top[1] > highest[1])) {
#pragma unroll
      for (int r = 0; r < 2; ++r) {
        const float shrink = exp2f(highest[r] - top[r]);
        highest[r] = top[r];
        total[r] *= shrink;
#pragma unroll
        for (int i = 0; i < kHalf / 2; ++i) out[i % 2][i / 4 * 4 + r * 2 + i / 2 % 2] *= shrink;
      }
    }
#pragma unroll
    for (int i = 0; i < kKeysInTile / 2; ++i) {
      scores[0][i] = exp2f(scores[0][i] - highest[i / 2 % 2]);
      total[i / 2 % 2] += scores[0][i];
    }
  }

  __device__ __forceinline__ void AddValues(const Scores& weights, uint32_t tile) {
    uint32_t a[kKeysInTile / 16][4];
#pragma unroll
    for (int i = 0; i < kKeysInTile / 4; ++i) {
      a[i / 4][i % 4] = cuda::PackPair<T>(weights[0][2 * i], weights[0][2 * i + 1]);
    }
    const SharedMatrix values =
        SharedMatrix::At(tile, Swizzle::k128Bytes, 8 * kTokenBytes, kKeySlabBytes);
    PinRegisters(out);
    BeginProducts();
#pragma unroll
    for (int k = 0; k < kKeysInTile / 16; ++k) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        Product<T, With::kTransposedB>(
            out[half], a[k], values + (half * kBoxes / 2 * kKeySlabBytes + k * 16 * kTokenBytes));
      }
    }
    CommitProducts();
    WaitForProducts<0>();
    PinRegisters(out);
  }

  __device__ __forceinline__ void Store(const AttentionParams& p, int first_query) {
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const float weight = SumAcrossRow(total[r]);
      const int query = first_query + threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4 + r * 8;
      if (query >= p.tokens) continue;
      float* partial =
          p.partials +
          ((int64_t{blockIdx.z} * p.tokens + query) * p.ranges + blockIdx.y) * kPartialFloats;
      auto* pairs = reinterpret_cast<float2*>(partial) + threadIdx.x % 4;
#pragma unroll
      for (int j = 0; j < kHeadSize / 8; ++j) {
        const float* pair = &out[j / (kHalf / 8)][j % (kHalf / 8) * 4 + r * 2];
        pairs[j * 4] = {pair[0], pair[1]};
      }
      if (threadIdx.x % 4 == 0) pairs[kHeadSize / 2] = {highest[r], weight};
    }
  }
};

template <typename T>
__device__ __forceinline__ void Consume(const AttentionParams& p, int consumer) {
  const Share share(p);
  Ring ring = KeyValueRing();
  RunningSums<T> sums;
  QueryRing().Await();
#pragma unroll 1
  for (int key = share.first_key; key < share.end_key; key += kKeysInTile) {
    const SharedMatrix queries = SharedMatrix::At(QueryRing().data() + consumer * 64 * kTokenBytes,
                                                  Swizzle::k128Bytes, 8 * kTokenBytes);
    const SharedMatrix keys = SharedMatrix::At(ring.data(), Swizzle::k128Bytes, 8 * kTokenBytes);
    typename RunningSums<T>::Scores scores = {};
    ring.Await();
    PinRegisters(scores);
    BeginProducts();
#pragma unroll
    for (int box = 0; box < kBoxes; ++box) {
#pragma unroll
      for (int k = 0; k < kTokenBytes; k += 32) {
        Product<T>(scores[0], queries + (box * kQuerySlabBytes + k),
                   keys + (box * kKeySlabBytes + k));
      }
    }
    CommitProducts();
    WaitForProducts<0>();
    PinRegisters(scores);
    Ring::Release(ring.empty());
    ring.Advance();

    sums.Weigh(scores, p.scale * static_cast<float>(M_LOG2E), share.end_key - key);
    ring.Await();
    sums.AddValues(scores, ring.data());
    Ring::Release(ring.empty());
    ring.Advance();
  }
  sums.Store(p, share.first_query);
}

template <typename T>
__global__ void __launch_bounds__(kThreads, 1) Attend(const __grid_constant__ AttentionParams p) {
  const int warp = WarpIndex();
  if (threadIdx.x == 0) {
    QueryRing().Init(1, kConsumerWarps);
    KeyValueRing().Init(1, kConsumerWarps);
  }
  PublishBarriers();
  WaitForPreviousKernel();
  if (warp < kConsumerWarps) {
    GrowRegisters<240>();
    Consume<T>(p, warp / 4);
  } else {
    ShrinkRegisters<24>();
    if (threadIdx.x == kConsumerWarps * 32) Load(p);
  }
}

constexpr int kMergeThreads = 192;
constexpr int kVectorsInHead = kHeadSize / 8;

// Grid: (stretches of a frame, frames). One thread for each vector of output.
template <typename T>
__global__ void __launch_bounds__(kMergeThreads) Merge(const __grid_constant__ AttentionParams p) {
  ReleaseNextKernel();
  const int64_t vector = int64_t{blockIdx.x} * kMergeThreads + threadIdx.x;
  const int64_t query = vector / kVectorsInHead;
  if (query >= p.tokens) return;
  const float* partial =
      p.partials + (int64_t{blockIdx.y} * p.tokens + query) * p.ranges * kPartialFloats;
  float highest = -INFINITY;
  for (int i = 0; i < p.ranges; ++i)
    highest = fmaxf(highest, partial[i * kPartialFloats + kHeadSize]);
  float sums[8] = {};
  float total = 0;
  for (int i = 0; i < p.ranges; ++i, partial += kPartialFloats) {
    const float share = exp2f(partial[kHeadSize] - highest);
    total += share * partial[kHeadSize + 1];
    float values[8];
    cuda::LoadFloats(partial + vector % kVectorsInHead * 8, values);
#pragma unroll
    for (int c = 0; c < 8; ++c) sums[c] += share * values[c];
  }
  for (float& sum : sums) sum /= total;
  cuda::Vector<T>::Pack(sums).Store(p.out[blockIdx.y], vector * 8);
}

template <typename T>
cudaError_t Launch(const AttentionParams& p, cudaStream_t stream) {
  const dim3 grid(CeilDiv(p.tokens, kQueriesInBlock), p.ranges, p.frames);
  const cudaError_t error = LaunchEarly(Attend<T>, grid, kThreads, kSharedBytes, stream, p);
  if (error != cudaSuccess) return error;
  const dim3 merge_grid(CeilDiv(p.tokens, kMergeThreads / kVectorsInHead), p.frames);
  Merge<T><<<merge_grid, kMergeThreads, 0, stream>>>(p);
  return cudaGetLastError();
}

}  // namespace

cudaError_t LaunchAttention(const AttentionParams& params, DType dtype, cudaStream_t stream) {
  return dtype == DType::kFp16 ? Launch<__half>(params, stream)
                               : Launch<__nv_bfloat16>(params, stream);
}

}  // namespace vaestream::sm90
