// A narrow layer in Form::kWinograd4, with no pass over memory: it finishes Winograd's algorithm in
// registers, and writes the next layer's points itself.
//
// A consumer holds all four frames of its pixels in 16 bits, and sums one point after another. It
// adds each to the frames that it reaches; opposite points go in as a pair. The residual arrives
// meanwhile. It then drops the frames into shared memory. From there three finisher warps take the
// norm and write the pages, while the tensor cores are already on the next task.
#include "kernels/sets/cuda/elements.cuh"
#include "kernels/sets/sm90/conv_strip.cuh"
#include "kernels/sets/sm90/ring.cuh"
#include "kernels/sets/sm90/tile_params.h"

namespace vaestream::sm90 {
namespace {

using Halves = cuda::Vector<__half>;

constexpr int kThreads = (kConsumers + 1) * kWarpgroupThreads;
constexpr int kFinisherThreads = kWarpgroupThreads - 32;
constexpr int kFrames = MixArgs::kFrames;
constexpr int kPoints = MixArgs::kPoints;
constexpr int kGroups = kTileFilters / 32;

// An input stage is one channel block of the task with its halo. A weight stage is a row of taps.
constexpr int kBoxRowBytes = kTileBox.width * kRowBytes;
constexpr int kBoxBytes = kTileBox.height * kBoxRowBytes;
constexpr int kInputBytes = RoundUp(kBoxBytes, 512);
constexpr int kTapBytes = kTileFilters * kRowBytes;
constexpr int kWeightBytes = 3 * kTapBytes;
constexpr int kInputStages = 3;
// The staging area is [frame, row, column, filter].
constexpr int kPixelBytes = kTileFilters * 2;
constexpr int kTaskPixels = kTileTask.height * kTileTask.width;
constexpr int kStagedFrameBytes = kTaskPixels * kPixelBytes;

// A load from global memory would wait behind the finishers' stores, so these are in shared memory.
struct Tables {
  alignas(16) float half_bias[kTileFilters];
  alignas(16) float gamma[kTileFilters];
  // Part of the staging area: what takes each frame of a pixel to half a unit vector.
  alignas(16) float scales[kTaskPixels][kFrames];
};

constexpr int kDynamicBytes = kSharedBytes - RoundUp<int>(sizeof(Tables), 1024);
constexpr int kWeightStages =
    (kDynamicBytes - kSharedOverhead - kInputStages * kInputBytes - kFrames * kStagedFrameBytes) /
    kWeightBytes;

struct Rings {
  Ring input = {AlignedSharedMemory() + kSharedOverhead / 2, AlignedSharedMemory(), kInputStages,
                kInputBytes};
  Ring weights = input.Next(kWeightStages, kWeightBytes);
  Ring staging = weights.Next(1, 0);
};

struct Task {
  int x;
  int y;
  int job;

  __device__ __forceinline__ Task(const TileParams& p, unsigned task)
      : x(NextDigit(task, p.tasks_across) * kTileTask.width),
        y(NextDigit(task, p.tasks_down) * kTileTask.height),
        job(static_cast<int>(task)) {}
};

__device__ __forceinline__ void Load(const TileParams& p) {
  auto [input, weights, staging] = Rings();
  for (unsigned number = blockIdx.x; number < p.tasks; number += gridDim.x) {
    const Task task(p, number);
#pragma unroll 1
    for (int turn = 0; turn < kPoints; ++turn) {
      // The inner points come first.
      const int point = turn == kPoints - 1 ? turn : (turn + 1) % (kPoints - 1);
      const char* filter = static_cast<const char*>(p.weights) +
                           int64_t{point} * p.channel_blocks * 3 * kWeightBytes;
#pragma unroll 1
      for (int block = 0; block < p.channel_blocks; ++block, input.Advance()) {
        input.Claim(kBoxBytes);
        LoadBox(input.data(), input.full(), p.input, block * kRowBytes / 2, task.x - 1, task.y - 1,
                p.pages[task.job][point]);
#pragma unroll 1
        for (int dy = 0; dy < 3; ++dy, filter += kWeightBytes, weights.Advance()) {
          weights.Claim(kWeightBytes);
          LoadBytes(weights.data(), weights.full(), filter, kWeightBytes);
        }
      }
    }
  }
}

using Sums = float[kTileFilters / 2];

// A consumer's cursors.
class Reader {
 public:
  __device__ __forceinline__ Reader(const TileParams& p, int consumer)
      : blocks_(p.channel_blocks), first_tap_(consumer * kSubtile * kRowBytes) {}

  // Replaces `sums` with those of the next point.
  __device__ __forceinline__ void SumPoint(Sums& sums) {
    auto& [input, weights, staging] = rings_;
    UsedStages used;
#pragma unroll
    for (float& sum : sums) sum = 0;
    PinRegisters(sums);
#pragma unroll 1
    for (int block = 0; block < blocks_; ++block, input.Advance()) {
      input.Await();
#pragma unroll 1
      for (int dy = 0; dy < 3; ++dy, weights.Advance()) {
        const SharedMatrix a = SharedMatrix::At(input.data() + first_tap_ + dy * kBoxRowBytes,
                                                Swizzle::k64Bytes, kBoxRowBytes);
        const SharedMatrix b = SharedMatrix::At(weights.data(), Swizzle::k64Bytes, 8 * kRowBytes);
        weights.Await();
        BeginProducts();
#pragma unroll
        for (int i = 0; i < 3 * 2; ++i) {
          const int dx = i / 2, k = i % 2 * kProductBytes;
          Product<__half>(sums, a + (dx * kRowBytes + k), b + (dx * kTapBytes + k));
        }
        CommitProducts();
        WaitForProducts<1>();
        used.Release();
        used.weights = weights.empty();
      }
      used.input = input.empty();
    }
    WaitForProducts<0>();
    PinRegisters(sums);
    used.Release();
  }

  __device__ __forceinline__ Ring& staging() { return rings_.staging; }

 private:
  Rings rings_;
  const int blocks_;
  const int first_tap_;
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

  // Adds the held `point`, the opposite one, and half of the bias.
  __device__ __forceinline__ void AddPair(int point, const Sums& sums, const Tables& tables) {
#pragma unroll
    for (int i = 0; i < kVectors * kFrames; ++i) {
      const int v = i / kFrames, t = i % kFrames;
      Set(frames_[v][t], [&](int c) {
        const float pair =
            t % 2 == 0 ? held_[v][c] + Sum(sums, v, c) : held_[v][c] - Sum(sums, v, c);
        const float old = fmaf(frames_[v][t][c], point == 1 ? 1 / kTileUnit : 1,
                               tables.half_bias[Channel(v) + c]);
        return fmaf(p_.transform.output[t][point], pair, old);
      });
    }
  }

  // For a point that reaches only frame `t`.
  __device__ __forceinline__ void AddPoint(int point, int t, const Sums& sums) {
#pragma unroll
    for (int i = 0; i < kVectors; ++i) {
      Set(frames_[i][t], [&](int c) {
        return fmaf(p_.transform.output[t][point], Sum(sums, i, c), frames_[i][t][c]);
      });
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

__device__ __forceinline__ void Consume(const TileParams& p, Tables& tables, int consumer) {
  Reader reader(p, consumer);
  for (unsigned task = blockIdx.x; task < p.tasks; task += gridDim.x) {
    Sums sums;
    Frames frames(p, Task(p, task), consumer);
    // Unrolled, the assembler would put off the sums for the later frames, and spill their terms.
#pragma unroll 1
    for (int point = 1; point < kPoints - 1; point += 2) {
      if (point == 1) frames.LoadResidual(0);
      reader.SumPoint(sums);
      frames.Hold(sums);
      if (point == 1) frames.LoadResidual(1);
      reader.SumPoint(sums);
      frames.AddPair(point, sums, tables);
    }
#pragma unroll
    for (int end = 0; end < 2; ++end) {
      frames.LoadResidual(2 + end);
      reader.SumPoint(sums);
      frames.AddPoint(end * (kPoints - 1), end * (kFrames - 1), sums);
      frames.AddResidual(2 + end);
    }
    frames.Stage(reader.staging(), tables);
  }
}

// Turns the two kept frames and the four new ones into the six points, in place.
__device__ __forceinline__ void ToPoints(const Transform& transform, Halves (&vectors)[kPoints]) {
#pragma unroll
  for (int word = 0; word < 4; ++word) {
    float values[2][kPoints], points[2][kPoints];
#pragma unroll
    for (int i = 0; i < 2 * kPoints; ++i) values[i % 2][i / 2] = vectors[i / 2][2 * word + i % 2];
    transform.ToPoints(values[0], points[0]);
    transform.ToPoints(values[1], points[1]);
#pragma unroll
    for (int j = 0; j < kPoints; ++j) {
      (&vectors[j].bits.x)[word] = cuda::PackPair<__half>(points[0][j], points[1][j]);
    }
  }
}

// In each round, the finishers take one vector each of half a row of the task.
class Finisher {
 public:
  __device__ __forceinline__ Finisher(const TileParams& p, const Task& task)
      : p_(p),
        pages_(p.outputs[task.job]),
        x_(task.x + Thread() / kVectors),
        y_(task.y),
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
      if (p_.to_points) {
        Store<2>(vectors, pages_.kept, round);
        ToPoints(p_.transform, vectors);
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
    return int64_t{(y_ + round / 2) * p_.extent.width + x_ + round % 2 * kSubtile} *
               p_.out_channels +
           Channel();
  }

  __device__ __forceinline__ void LoadKept(int round) {
    if (!p_.to_points || !Exists(round)) return;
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
  const int y_;
  const int rounds_;
  Halves kept_[2] = {};  // A round ahead.
};

__device__ __forceinline__ void Finish(const TileParams& p, const Tables& tables) {
  Ring staging = Rings().staging;
  for (unsigned task = blockIdx.x; task < p.tasks; task += gridDim.x, staging.Advance()) {
    Finisher(p, Task(p, task)).Run(staging, tables);
    Arrive(staging.empty());
  }
}

__global__ void __launch_bounds__(kThreads, 1) ConvTile(const __grid_constant__ TileParams p) {
  __shared__ Tables tables;
  const int warp = WarpIndex();
  if (threadIdx.x < kTileFilters) {
    tables.half_bias[threadIdx.x] = p.bias[threadIdx.x] / (2 * kTileUnit);
    tables.gamma[threadIdx.x] = p.gamma[threadIdx.x];
  }
  if (threadIdx.x == 0) {
    const Rings rings;
    rings.input.Init(1, kConsumerWarps);
    rings.weights.Init(1, kConsumerWarps);
    rings.staging.Init(kConsumerWarps * 32, kFinisherThreads);
  }
  PublishBarriers();
  ReleaseNextKernel();
  WaitForPreviousKernel();
  if (warp < kConsumerWarps) {
    GrowRegisters<208>();
    Consume(p, tables, warp / 4);
  } else {
    ShrinkRegisters<88>();
    if (warp < kConsumerWarps + kFinisherThreads / 32) {
      Finish(p, tables);
    } else if (threadIdx.x % 32 == 0) {
      Load(p);
    }
  }
}

}  // namespace

cudaError_t LaunchTile(const TileParams& params, int blocks, cudaStream_t stream) {
  return LaunchEarly(ConvTile, blocks, kThreads, kDynamicBytes, stream, params);
}

}  // namespace vaestream::sm90
