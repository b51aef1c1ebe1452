// Neighbourhood attention for any GPU, on mma.sync. A warp takes a square of 16 queries of one
// head, and walks the rows of their boxes, 16 keys at a time, under a running softmax. It needs no
// shared memory: the warps of a block have overlapping boxes, and share them through the L1 cache.
#include <type_traits>

#include "kernels/sets/cuda/elements.cuh"
#include "kernels/sets/cuda/transformer_launch.h"

namespace vaestream::cuda {
namespace {

constexpr int kSquare = NeighborhoodArgs::kSquare;
constexpr int kWarpsAcross = 4;
constexpr int kWarpsDown = 2;
constexpr int kThreads = 32 * kWarpsAcross * kWarpsDown;
constexpr int kBlockHeight = kSquare * kWarpsDown;
constexpr int kBlockWidth = kSquare * kWarpsAcross;
constexpr float kLowest = -1e30F;
constexpr float kLog2E = 1.44269504F;

// Grid: (blocks of a frame times frames, heads). Frames vary fastest, since they share most keys.
struct Place {
  __device__ explicit Place(const NeighborhoodArgs& args) {
    const int across = (args.extent.width + kBlockWidth - 1) / kBlockWidth;
    const auto block = static_cast<int>(blockIdx.x / args.frames);
    frame = static_cast<int>(blockIdx.x % args.frames);
    top = block / across * kBlockHeight;
    left = block % across * kBlockWidth;
    first_channel = static_cast<int>(blockIdx.y) * args.head_size;
  }

  int frame, top, left, first_channel;
};

// A quarter of a head, in pairs. A product sums over channels in any order, so each thread takes
// adjacent ones, and not those that the instruction's layout names.
template <int kHead>
struct alignas(kHead >= 32 ? 16 : 8) Quarter {
  uint32_t pairs[kHead / 8];
};

template <typename T>
__device__ __forceinline__ void MultiplyAdd(float (&sums)[4], const uint32_t (&a)[4], uint32_t b0,
                                            uint32_t b1) {
#define VAESTREAM_MMA(type)                                                  \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                 \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])           \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  // NOLINTNEXTLINE(bugprone-branch-clone): it does not read the instructions.
  if constexpr (std::is_same_v<T, __half>) {
    VAESTREAM_MMA("f16");
  } else {
    VAESTREAM_MMA("bf16");
  }
#undef VAESTREAM_MMA
}

// Of an 8x8 matrix of which each thread has two adjacent elements.
__device__ __forceinline__ uint32_t Transpose(uint32_t pair) {
  asm("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
  return pair;
}

// A thread has a quarter of queries `group` and `group` + 8, and of the keys with those numbers.
template <typename T, int kHead>
__global__ void __launch_bounds__(kThreads) Attend(const __grid_constant__ NeighborhoodArgs args) {
  using Part = Quarter<kHead>;
  constexpr int kPairs = kHead / 8;
  const Place place(args);
  const int height = args.extent.height, width = args.extent.width;
  const auto warp = static_cast<int>(threadIdx.x / 32);
  const auto group = static_cast<int>(threadIdx.x % 32 / 4);
  const auto quarter = static_cast<int>(threadIdx.x % 4);
  const int top = place.top + warp / kWarpsAcross * kSquare;
  const int left = place.left + warp % kWarpsAcross * kSquare;
  if (top >= height || left >= width) return;
  const int channel = place.first_channel + quarter * (kHead / 4);
  const int key_left = BoxStart(left, args.box.width, width);

  const int x = min(left + group % kSquare, width - 1);
  Part queries[2];
  int box_top[2];
  int64_t query_offsets[2], key_offsets[2];
#pragma unroll
  for (int h = 0; h < 2; ++h) {
    const int y = min(top + group / kSquare + 2 * h, height - 1);
    box_top[h] = BoxStart(y, args.box.height, height);
    query_offsets[h] = (int64_t{y} * width + x) * args.channels + channel;
    queries[h] = *reinterpret_cast<const Part*>(static_cast<const T*>(args.queries[place.frame]) +
                                                query_offsets[h]);
    key_offsets[h] =
        int64_t{min(key_left + group + 8 * h, width - 1)} * 2 * args.channels + channel;
  }
  // Of the four scores that the thread gets for each query, which lie within its box's columns.
  bool in_columns[4];
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const int into_box =
        key_left + i / 2 * 8 + 2 * quarter + i % 2 - BoxStart(x, args.box.width, width);
    in_columns[i] = into_box >= 0 && into_box < args.box.width;
  }

  const int key_top = BoxStart(top, args.box.height, height);
  const int key_end =
      BoxStart(min(top + kSquare, height) - 1, args.box.height, height) + args.box.height;
  float sums[kPairs][4] = {};
  float highest[2] = {kLowest, kLowest}, total[2] = {};
  for (int t = 0; t < args.time_taps; ++t) {
    for (int y = key_top; y < key_end; ++y) {
      const T* row = static_cast<const T*>(args.keys[place.frame + t]) +
                     int64_t{y} * width * 2 * args.channels;
      Part values[2];
      float scores[2][4] = {};  // By half of the keys; then two for each query.
#pragma unroll
      for (int h = 0; h < 2; ++h) {
        const Part keys = *reinterpret_cast<const Part*>(row + key_offsets[h]);
        values[h] = *reinterpret_cast<const Part*>(row + key_offsets[h] + args.channels);
#pragma unroll
        for (int p = 0; p < kPairs; p += 2) {
          const uint32_t a[] = {queries[0].pairs[p], queries[1].pairs[p], queries[0].pairs[p + 1],
                                queries[1].pairs[p + 1]};
          MultiplyAdd<T>(scores[h], a, keys.pairs[p], keys.pairs[p + 1]);
        }
      }
      uint32_t shares[4];
#pragma unroll
      for (int q = 0; q < 2; ++q) {
        const bool in_rows = y >= box_top[q] && y < box_top[q] + args.box.height;
        float own[4];
        float most = highest[q];
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          own[i] = in_rows && in_columns[i] ? scores[i / 2][2 * q + i % 2] * kLog2E : -INFINITY;
          most = fmaxf(most, own[i]);
        }
        most = fmaxf(most, __shfl_xor_sync(~0U, most, 1));
        most = fmaxf(most, __shfl_xor_sync(~0U, most, 2));
        const float kept = exp2f(highest[q] - most);
        highest[q] = most;
        total[q] *= kept;
#pragma unroll
        for (float& share : own) total[q] += share = exp2f(share - most);
        shares[q] = PackPair<T>(own[0], own[1]);
        shares[q + 2] = PackPair<T>(own[2], own[3]);
#pragma unroll
        for (auto& sum : sums) {
          sum[2 * q] *= kept;
          sum[2 * q + 1] *= kept;
        }
      }
#pragma unroll
      for (int p = 0; p < kPairs; ++p) {
        MultiplyAdd<T>(sums[p], shares, Transpose(values[0].pairs[p]),
                       Transpose(values[1].pairs[p]));
      }
    }
  }

#pragma unroll
  for (int q = 0; q < 2; ++q) {
    const float inverse = 1 / SumAcrossLanes(total[q], 4);
    Part result;
#pragma unroll
    for (int p = 0; p < kPairs; ++p) {
      result.pairs[p] = PackPair<T>(sums[p][2 * q] * inverse, sums[p][2 * q + 1] * inverse);
    }
    if (top + group / kSquare + 2 * q < height && left + group % kSquare < width) {
      *reinterpret_cast<Part*>(static_cast<T*>(args.out[place.frame]) + query_offsets[q]) = result;
    }
  }
}

// fp32 is for reference and has no tensor cores, so two threads simply share each query.
template <int kHead>
__global__ void __launch_bounds__(kThreads)
    AttendInFp32(const __grid_constant__ NeighborhoodArgs args) {
  constexpr int kHalf = kHead / 2;
  const Place place(args);
  const int height = args.extent.height, width = args.extent.width;
  const auto query = static_cast<int>(threadIdx.x / 2);
  const int own_y = place.top + query / kBlockWidth, own_x = place.left + query % kBlockWidth;
  const int y = min(own_y, height - 1), x = min(own_x, width - 1);
  const int channel = place.first_channel + static_cast<int>(threadIdx.x % 2) * kHalf;
  const int64_t offset = (int64_t{y} * width + x) * args.channels + channel;
  const int64_t corner =
      int64_t{BoxStart(y, args.box.height, height)} * width + BoxStart(x, args.box.width, width);
  float own[kHalf], other[kHalf], sums[kHalf] = {};
  LoadFloats(static_cast<const float*>(args.queries[place.frame]) + offset, own);
  float highest = kLowest, total = 0;
  for (int t = 0; t < args.time_taps; ++t) {
    for (int tap = 0; tap < args.box.height * args.box.width; ++tap) {
      const int64_t pixel = corner + int64_t{tap / args.box.width} * width + tap % args.box.width;
      const float* key = static_cast<const float*>(args.keys[place.frame + t]) +
                         pixel * 2 * args.channels + channel;
      LoadFloats(key, other);
      float score = 0;
#pragma unroll
      for (int c = 0; c < kHalf; ++c) score = fmaf(own[c], other[c], score);
      score = SumAcrossLanes(score, 2);
      const float most = fmaxf(highest, score);
      const float kept = expf(highest - most), share = expf(score - most);
      highest = most;
      total = total * kept + share;
      LoadFloats(key + args.channels, other);
#pragma unroll
      for (int c = 0; c < kHalf; ++c) sums[c] = sums[c] * kept + share * other[c];
    }
  }
  if (own_y >= height || own_x >= width) return;
#pragma unroll
  for (int c = 0; c < kHalf; ++c)
    static_cast<float*>(args.out[place.frame])[offset + c] = sums[c] / total;
}

template <typename T, int kHead>
void Launch(const NeighborhoodArgs& args, cudaStream_t stream) {
  const int blocks =
      CeilDiv(args.extent.height, kBlockHeight) * CeilDiv(args.extent.width, kBlockWidth);
  const dim3 grid(blocks * args.frames, args.channels / kHead);
  if constexpr (std::is_same_v<T, float>) {
    AttendInFp32<kHead><<<grid, kThreads, 0, stream>>>(args);
  } else {
    Attend<T, kHead><<<grid, kThreads, 0, stream>>>(args);
  }
}

}  // namespace

cudaError_t LaunchNeighborhood(const NeighborhoodArgs& args, DType dtype, cudaStream_t stream) {
  return DispatchDType(dtype, [&](auto element) {
    using T = decltype(element);
    if (args.head_size == 16) return Launch<T, 16>(args, stream);
    if (args.head_size == 32) return Launch<T, 32>(args, stream);
    return Launch<T, 64>(args, stream);
  });
}

}  // namespace vaestream::cuda
