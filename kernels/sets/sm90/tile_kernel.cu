// Four frames of a narrow layer, with no pass over memory: the kernel finishes Winograd's algorithm
// in registers, and writes the next layer's points itself. It sums one product after another, and
// tile_frames.cuh mixes those into frames. The upsampling before such layers runs here too, with a
// product for each frame.
#include "kernels/sets/sm90/tile_frames.cuh"

namespace vaestream::sm90 {
namespace tile {
namespace {

constexpr int kThreads = (kConsumers + 1) * kWarpgroupThreads;
constexpr int kDynamicBytes = kSharedBytes - RoundUp<int>(sizeof(Tables), 1024);

// An input stage is one channel block of the task with its halo. A weight stage is a row of taps.
constexpr int kBoxRowBytes = kTileBox.width * kRowBytes;
constexpr int kBoxBytes = kTileBox.height * kBoxRowBytes;
constexpr int kInputBytes = RoundUp(kBoxBytes, 512);
constexpr int kTapBytes = kTileFilters * kRowBytes;

// Of opposite points. Plain frames take the whole bias at once, as one pair does.
constexpr __device__ int Pairs(Form reads) { return reads == Form::kWinograd4 ? 2 : 1; }

template <Form kReads, Form kWrites>
struct Kernel {
  static constexpr bool kUpsamples = kReads == Form::kPlain;
  static constexpr int kScale = kUpsamples ? 2 : 1;
  static constexpr int kTaps = kUpsamples ? 2 : 3;
  static constexpr int kProducts = kUpsamples ? kFrames : ProductsPerTile(kReads);
  static constexpr int kWeightBytes = kTaps * kTapBytes;
  // With fewer taps, a stage lasts less long.
  static constexpr int kInputStages = kUpsamples ? 5 : 3;
  static constexpr int kWeightStages =
      (kDynamicBytes - kSharedOverhead - kInputStages * kInputBytes - kFrames * kStagedFrameBytes) /
      kWeightBytes;

  struct Rings {
    Ring input = {AlignedSharedMemory() + kSharedOverhead / 2, AlignedSharedMemory(), kInputStages,
                  kInputBytes};
    Ring weights = input.Next(kWeightStages, kWeightBytes);
    Ring staging = weights.Next(1, 0);
  };

  static __device__ __forceinline__ void Load(const TileParams& p) {
    auto [input, weights, staging] = Rings();
    for (unsigned number = blockIdx.x; number < p.tasks; number += gridDim.x) {
      const Task task(p, kScale, number);
#pragma unroll 1
      for (int turn = 0; turn < kProducts; ++turn) {
        const char* filter =
            static_cast<const char*>(p.weights) +
            int64_t{kUpsamples ? task.variant : turn} * p.channel_blocks * kTaps * kWeightBytes;
#pragma unroll 1
        for (int block = 0; block < p.channel_blocks; ++block, input.Advance()) {
          input.Claim(kBoxBytes);
          // An upsampled pixel sees the 2x2 corner of its input pixel's surroundings that it is in.
          LoadBox(input.data(), input.full(), p.input, block * kRowBytes / 2,
                  task.x - 1 + task.variant % 2, task.y - 1 + task.variant / 2,
                  p.pages[task.job][turn]);
#pragma unroll 1
          for (int dy = 0; dy < kTaps; ++dy, filter += kWeightBytes, weights.Advance()) {
            weights.Claim(kWeightBytes);
            LoadBytes(weights.data(), weights.full(), filter, kWeightBytes);
          }
        }
      }
    }
  }

  // A consumer's cursors.
  class Reader {
   public:
    __device__ __forceinline__ Reader(const TileParams& p, int consumer)
        : blocks_(p.channel_blocks), first_tap_(consumer * kSubtile * kRowBytes) {}

    // Replaces `sums` with those of the next product.
    __device__ __forceinline__ void Next(Sums& sums) {
      auto& [input, weights, staging] = rings_;
      UsedStages used;
#pragma unroll
      for (float& sum : sums) sum = 0;
      PinRegisters(sums);
#pragma unroll 1
      for (int block = 0; block < blocks_; ++block, input.Advance()) {
        input.Await();
#pragma unroll 1
        for (int dy = 0; dy < kTaps; ++dy, weights.Advance()) {
          const SharedMatrix a = SharedMatrix::At(input.data() + first_tap_ + dy * kBoxRowBytes,
                                                  Swizzle::k64Bytes, kBoxRowBytes);
          const SharedMatrix b = SharedMatrix::At(weights.data(), Swizzle::k64Bytes, 8 * kRowBytes);
          weights.Await();
          BeginProducts();
#pragma unroll
          for (int i = 0; i < kTaps * 2; ++i) {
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

  // In the order of tile_params.h.
  static __device__ __forceinline__ void SumPoints(int pairs, Reader& reader, Frames& frames,
                                                   const Tables& tables) {
    Sums sums;
    // Unrolled, the assembler would put off the sums for the later frames, and spill their terms.
    // That is also why `pairs` is not a constant.
#pragma unroll 1
    for (int point = 1; point < 2 * pairs; point += 2) {
      if (point == 1) frames.LoadResidual(0);
      reader.Next(sums);
      frames.Hold(sums);
      if (point == 1) frames.LoadResidual(1);
      reader.Next(sums);
      frames.AddPair(point, sums, tables);
    }
#pragma unroll
    for (int end = 0; end < 2; ++end) {
      frames.LoadResidual(2 + end);
      reader.Next(sums);
      frames.AddProduct(end * (kPoints - 1), end * (kFrames - 1), sums);
      frames.AddResidual(2 + end);
    }
    if constexpr (kReads == Form::kShortReach4) {
      reader.Next(sums);
      frames.AddProduct(4, 1, sums);
      reader.Next(sums);
      frames.AddProduct(6, 0, sums);
      reader.Next(sums);
#pragma unroll
      for (int t = 0; t < kFrames; ++t) frames.AddProduct(3, t, sums);
    }
  }

  static __device__ __forceinline__ void Consume(const TileParams& p, Tables& tables,
                                                 int consumer) {
    Reader reader(p, consumer);
    for (unsigned task = blockIdx.x; task < p.tasks; task += gridDim.x) {
      Frames frames(p, Task(p, kScale, task), consumer);
      if constexpr (kUpsamples) {
#pragma unroll
        for (int t = 0; t < kFrames; ++t) {
          Sums sums;
          reader.Next(sums);
          frames.SetFrame(t, sums, tables);
        }
      } else {
        SumPoints(Pairs(p.reads), reader, frames, tables);
      }
      frames.Stage(reader.staging(), tables);
    }
  }

  static __device__ __forceinline__ void Finish(const TileParams& p, const Tables& tables) {
    Ring staging = Rings().staging;
    for (unsigned task = blockIdx.x; task < p.tasks; task += gridDim.x, staging.Advance()) {
      Finisher<kScale, kWrites>(p, Task(p, kScale, task)).Run(staging, tables);
      Arrive(staging.empty());
    }
  }
};

template <Form kReads, Form kWrites>
__global__ void __launch_bounds__(kThreads, 1) ConvTile(const __grid_constant__ TileParams p) {
  using K = Kernel<kReads, kWrites>;
  __shared__ Tables tables;
  const int warp = WarpIndex();
  if (threadIdx.x < kTileFilters) {
    tables.bias[threadIdx.x] = p.bias[threadIdx.x] / (Pairs(kReads) * kTileUnit);
    tables.gamma[threadIdx.x] = p.gamma[threadIdx.x];
  }
  if (threadIdx.x == 0) {
    const typename K::Rings rings;
    rings.input.Init(1, kConsumerWarps);
    rings.weights.Init(1, kConsumerWarps);
    rings.staging.Init(kConsumerWarps * 32, kFinisherThreads);
  }
  PublishBarriers();
  ReleaseNextKernel();
  WaitForPreviousKernel();
  if (warp < kConsumerWarps) {
    GrowRegisters<208>();
    K::Consume(p, tables, warp / 4);
  } else {
    ShrinkRegisters<88>();
    if (warp < kConsumerWarps + kFinisherThreads / 32) {
      K::Finish(p, tables);
    } else if (threadIdx.x % 32 == 0) {
      K::Load(p);
    }
  }
}

auto KernelFor(Form reads, Form writes) {
  using enum Form;
  if (reads == kPlain) return ConvTile<kPlain, kWinograd4>;
  if (reads == kShortReach4) return ConvTile<kShortReach4, kPlain>;
  if (writes == kShortReach4) return ConvTile<kWinograd4, kShortReach4>;
  return writes == kPlain ? ConvTile<kWinograd4, kPlain> : ConvTile<kWinograd4, kWinograd4>;
}

}  // namespace
}  // namespace tile

cudaError_t LaunchTile(const TileParams& params, int blocks, cudaStream_t stream) {
  return LaunchEarly(tile::KernelFor(params.reads, params.writes), blocks, tile::kThreads,
                     tile::kDynamicBytes, stream, params);
}

}  // namespace vaestream::sm90
