// The output of the kernel for four frames of a narrow layer. A consumer holds all four frames of
// its pixels in 16 bits, and adds each product to the frames that it reaches; opposite points go in
// as a pair. The residual arrives meanwhile. It then drops the frames into shared memory. From
// there three finisher warps take the norm and write the pages, while the tensor cores are already
// on the next task.
#ifndef VAESTREAM_KERNELS_SETS_SM90_TILE_FRAMES_CUH_
#define VAESTREAM_KERNELS_SETS_SM90_TILE_FRAMES_CUH_

#include "kernels/sets/cuda/elements.cuh"
#include "kernels/sets/sm90/conv_strip.cuh"
#include "kernels/sets/sm90/ring.cuh"
#include "kernels/sets/sm90/tile_params.h"

namespace vaestream::sm90::tile {

using Halves = cuda::Vector<__half>;
using Sums = float[kTileFilters / 2];

inline constexpr int kFinisherThreads = kWarpgroupThreads - 32;
inline constexpr int kFrames = MixArgs::kFrames;
inline constexpr int kPoints = MixArgs::kPoints;
inline constexpr int kGroups = kTileFilters / 32;

// The staging area is [frame, row, column, filter].
inline constexpr int kPixelBytes = kTileFilters * 2;
inline constexpr int kTaskPixels = kTileTask.height * kTileTask.width;
inline constexpr int kStagedFrameBytes = kTaskPixels * kPixelBytes;

// A load from global memory would wait behind the finishers' stores, so these are in shared memory.
struct Tables {
  alignas(16) float bias[kTileFilters];  // In kTileUnit, and shared out among the pairs of points.
  alignas(16) float gamma[kTileFilters];
  // Part of the staging area: what takes each frame of a pixel to half a unit vector.
  alignas(16) float scales[kTaskPixels][kFrames];
};

// Tasks that run at the same time differ first in their variant, so that their input is in L2.
struct Task {
  int variant;  // Which of an input pixel's upsampled pixels it makes.
  int x;
  int y;
  int job;

  __device__ __forceinline__ Task(const TileParams& p, int scale, unsigned task)
      : variant(NextDigit(task, scale * scale)),
        x(NextDigit(task, p.tasks_across) * kTileTask.width),
        y(NextDigit(task, p.tasks_down) * kTileTask.height),
        job(static_cast<int>(task)) {}
};

// A consumer thread's two pixels, one above the other, in each frame.
class Frames {
 public:
  __device__ __forceinline__ Frames(const TileParams& p, const Task& task, int consumer)
      : p_(p), pages_(p.outputs[task.job]), column_(consumer * kSubtile + ColumnInSubtile()) {
    const int x = task.x + column_, y = task.y + FirstRowOfWarp();
    pixel_ = y * p.extent.width + x;
    rows_ = pages_.residual[0] != nullptr && x < p.extent.width ? p.extent.height - y : 0;
  }

  // L1 has room for the loads of only one frame, so each is given a point to arrive in. The first
  // two wait in their frames, which are still empty, and the others where a point was held.
  __device__ __forceinline__ void LoadResidual(int t) {
#pragma unroll
    for (int i = 0; i < kVectors; ++i) {
      const int64_t element =
          int64_t{pixel_ + i / kGroups * p_.extent.width} * p_.out_channels + Channel(i);
      const bool exists = i / kGroups < rows_ && Channel(i) < p_.out_channels;
      (t < 2 ? frames_[i][t] : held_[i]) =
          exists ? Halves::Load(pages_.residual[t], element) : Halves{};
    }
  }

  // For one of the last two frames.
  __device__ __forceinline__ void AddResidual(int t) {
#pragma unroll
    for (int i = 0; i < kVectors; ++i) {
      frames_[i][t] += Scaled(held_[i], 1 / kTileUnit);
    }
  }

  // Keeps the first point of a pair.
  __device__ __forceinline__ void Hold(const Sums& sums) {
#pragma unroll
    for (int i = 0; i < kVectors; ++i) Set(held_[i], [&](int c) { return Sum(sums, i, c); });
  }

  // Adds the held `point`, the opposite one, and their share of the bias.
  __device__ __forceinline__ void AddPair(int point, const Sums& sums, const Tables& tables) {
#pragma unroll
    for (int i = 0; i < kVectors * kFrames; ++i) {
      const int v = i / kFrames, t = i % kFrames;
      Set(frames_[v][t], [&](int c) {
        const float pair =
            t % 2 == 0 ? held_[v][c] + Sum(sums, v, c) : held_[v][c] - Sum(sums, v, c);
        const float old =
            fmaf(frames_[v][t][c], point == 1 ? 1 / kTileUnit : 1, tables.bias[Channel(v) + c]);
        return fmaf(p_.transform.output[t][point], pair, old);
      });
    }
  }

  // Adds one product's share of frame `t`.
  __device__ __forceinline__ void AddProduct(int product, int t, const Sums& sums) {
#pragma unroll
    for (int i = 0; i < kVectors; ++i) {
      Set(frames_[i][t], [&](int c) {
        return fmaf(p_.transform.output[t][product], Sum(sums, i, c), frames_[i][t][c]);
      });
    }
  }

  // For sums that are a whole frame already.
  __device__ __forceinline__ void SetFrame(int t, const Sums& sums, const Tables& tables) {
#pragma unroll
    for (int i = 0; i < kVectors; ++i) {
      Set(frames_[i][t],
          [&](int c) { return fmaf(Sum(sums, i, c), 1 / kTileUnit, tables.bias[Channel(i) + c]); });
    }
  }

  __device__ __forceinline__ void Stage(Ring& staging, Tables& tables) const {
    const int pixel = FirstRowOfWarp() * kTileTask.width + column_;
    staging.Claim();
#pragma unroll
    for (int i = 0; i < 2 * kFrames; ++i) {
      const int row = i / kFrames, t = i % kFrames, own = pixel + row * kTileTask.width;
      float squares = 0;
#pragma unroll
      for (int v = row * kGroups; v < (row + 1) * kGroups; ++v) {
        const Halves vector = Scaled(frames_[v][t], kTileUnit);
        StoreShared(staging.data() + t * kStagedFrameBytes + own * kPixelBytes + Channel(v) * 2,
                    vector.bits);
        squares += vector.SumOfSquares();
      }
      const float scale = cuda::InverseLength(SumAcrossRow(squares) + p_.epsilon) / 2;
      if (Quarter() == t) tables.scales[own][t] = scale;
    }
    staging.Publish();
    staging.Advance();
  }

 private:
  static constexpr int kVectors = 2 * kGroups;  // In each frame, by row and then by group.

  static __device__ __forceinline__ int Channel(int vector) {
    return vector % kGroups * 32 + Quarter() * 8;
  }

  static __device__ __forceinline__ float Sum(const Sums& sums, int vector, int c) {
    return sums[SumIndex(vector / kGroups, vector % kGroups, c)];
  }

  // Exact, for a power of two.
  static __device__ __forceinline__ Halves Scaled(const Halves& vector, float factor) {
    const auto scaled = [&](uint32_t pair) {
      asm("mul.rn.f16x2 %0, %0, %1;" : "+r"(pair) : "r"(cuda::PackPair<__half>(factor, factor)));
      return pair;
    };
    return {{scaled(vector.bits.x), scaled(vector.bits.y), scaled(vector.bits.z),
             scaled(vector.bits.w)}};
  }

  template <typename Value>
  static __device__ __forceinline__ void Set(Halves& vector, Value value) {
    float values[8];
#pragma unroll
    for (int c = 0; c < 8; ++c) values[c] = value(c);
    vector = Halves::Pack(values);
    // Or the compiler would put off the packing, which takes twice the registers.
    PinRegisters(reinterpret_cast<uint32_t (&)[4]>(vector.bits));
  }

  const TileParams& p_;
  const MixArgs::Pages& pages_;
  const int column_;  // Within the task.
  int pixel_;
  int rows_;  // Of the residual, from that pixel on.
  Halves frames_[kVectors][kFrames] = {};
  Halves held_[kVectors];
};

// Turns the two kept frames and the four new ones into the six points, in place.
template <Form kForm>
__device__ __forceinline__ void ToPoints(const Transform& transform, Halves (&vectors)[kPoints]) {
#pragma unroll
  for (int word = 0; word < 4; ++word) {
    float values[2][kPoints], points[2][kPoints];
#pragma unroll
    for (int i = 0; i < 2 * kPoints; ++i) values[i % 2][i / 2] = vectors[i / 2][2 * word + i % 2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if constexpr (kForm == Form::kShortReach4) {
        transform.ToShortReachPoints(values[half], points[half]);
      } else {
        transform.ToPoints(values[half], points[half]);
      }
    }
#pragma unroll
    for (int j = 0; j < kPoints; ++j) {
      (&vectors[j].bits.x)[word] = cuda::PackPair<__half>(points[0][j], points[1][j]);
    }
  }
}

// In each round, the finishers take one vector each of half a row of the task. With
// upsampling, `kScale` is 2, and those are every other pixel of every other row.
template <int kScale, Form kWrites>
class Finisher {
 public:
  __device__ __forceinline__ Finisher(const TileParams& p, const Task& task)
      : p_(p),
        pages_(p.outputs[task.job]),
        x_(task.x + Thread() / kVectors),
        origin_(int64_t{((task.y * kScale + task.variant / 2) * p.extent.width + x_) * kScale +
                        task.variant % 2} *
                    p.out_channels +
                Channel()),
        rounds_(Channel() < p.out_channels ? 2 * min(kSubtile, p.extent.height - task.y) : 0) {}

  __device__ __forceinline__ void Run(const Ring& staging, const Tables& tables) {
    LoadKept(0);
    staging.Await();
#pragma unroll 1
    for (int round = 0; round < rounds_; ++round) {
      Halves vectors[kPoints] = {kept_[0], kept_[1]};
      LoadKept(round + 1);
      if (!Exists(round)) continue;
#pragma unroll
      for (int t = 0; t < kFrames; ++t) {
        vectors[2 + t] = {LoadShared(staging.data() + t * kStagedFrameBytes +
                                     (round * kFinisherThreads + Thread()) * 16)};
      }
      if (pages_.raw[0] != nullptr) Store<kFrames>(vectors, pages_.raw, round);
      if (p_.norm == NormMode::kNone) continue;
#pragma unroll
      for (int t = 0; t < kFrames; ++t) {
        const float scale = tables.scales[round * kSubtile + Thread() / kVectors][t];
        float values[8];
#pragma unroll
        for (int c = 0; c < 8; ++c) {
          values[c] =
              cuda::Activate(vectors[2 + t][c] * scale * tables.gamma[Channel() + c], p_.norm);
        }
        vectors[2 + t] = Halves::Pack(values);
      }
      if constexpr (kWrites != Form::kPlain) {
        Store<2>(vectors, pages_.kept, round);
        ToPoints<kWrites>(p_.transform, vectors);
        Store<kPoints>(vectors, pages_.normed, round);
      } else {
        Store<kFrames>(vectors, pages_.normed, round);
      }
    }
  }

 private:
  static constexpr int kVectors = kTileFilters / 8;
  static_assert(kFinisherThreads == kSubtile * kVectors, "a round is eight pixels");

  static __device__ int Thread() { return static_cast<int>(threadIdx.x) - kConsumerWarps * 32; }
  static __device__ int Channel() { return Thread() % kVectors * 8; }

  __device__ __forceinline__ bool Exists(int round) const {
    return round < rounds_ && x_ + round % 2 * kSubtile < p_.extent.width;
  }

  __device__ __forceinline__ int64_t Element(int round) const {
    return origin_ +
           int64_t{(round / 2 * kScale * p_.extent.width + round % 2 * kSubtile) * kScale} *
               p_.out_channels;
  }

  __device__ __forceinline__ void LoadKept(int round) {
    if (kWrites == Form::kPlain || !Exists(round)) return;
    kept_[0] = Halves::Load(pages_.kept[0], Element(round));
    kept_[1] = Halves::Load(pages_.kept[1], Element(round));
  }

  // The last `kCount` of `vectors`.
  template <int kCount>
  __device__ __forceinline__ void Store(const Halves (&vectors)[kPoints], void* const* pages,
                                        int round) const {
#pragma unroll
    for (int i = 0; i < kCount; ++i) vectors[kPoints - kCount + i].Store(pages[i], Element(round));
  }

  const TileParams& p_;
  const MixArgs::Pages& pages_;
  const int x_;
  const int64_t origin_;  // The element of the thread's first vector.
  const int rounds_;
  Halves kept_[2] = {};  // A round ahead.
};

}  // namespace vaestream::sm90::tile

#endif  // VAESTREAM_KERNELS_SETS_SM90_TILE_FRAMES_CUH_
