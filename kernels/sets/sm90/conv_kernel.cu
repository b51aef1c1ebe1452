// Convolution as an implicit matrix product, read straight from a session's pages.
//
// Blocks are persistent, and their warps have roles:
//   - Two consumer warpgroups each sum one strip of pixels, for one tile of filters.
//   - One loader streams the weights, which the consumers share, and the strips with their halos,
//     64 bytes of each pixel of one frame at a time. TMA's zero fill is the padding, in
//     space and in time. All spatial taps read that one stage, by moving the matrix's start along.
//   - Three finishers write the previous task's output; see conv_frames.cuh.
#include "kernels/sets/sm90/conv_frames.cuh"
#include "kernels/sets/sm90/conv_pixels.cuh"
#include "kernels/sets/sm90/launch.cuh"
#include "kernels/sets/sm90/ring.cuh"
#include "kernels/sets/sm90/wgmma.cuh"

namespace vaestream::sm90 {
namespace {

constexpr int kThreads = (kConsumerWarps + kFinishers + 1) * 32;
static_assert(kThreads % kWarpgroupThreads == 0, "registers move between whole warpgroups");

// Shared memory is the barriers, then these.
struct Rings {
  Ring input;
  Ring weights;
  Ring staging;

  __device__ __forceinline__ Rings(const ConvParams& p, Tile tile)
      : input(AlignedSharedMemory() + kSharedOverhead / 2, AlignedSharedMemory(), p.input_stages,
              kConsumers * p.strip_bytes),
        weights(input.Next(p.weight_stages, tile.filters * kRowBytes)),
        staging(weights.Next(1, 0)) {}
};

__device__ __forceinline__ int HaloRowBytes(const ConvParams& p, Tile tile) {
  return (tile.subtiles * kSubtile + 2 * p.halo) * kRowBytes;
}

__device__ __forceinline__ void Load(const ConvParams& p, Tile tile, int channel_block) {
  auto [input, weights, staging] = Rings(p, tile);
  const int64_t step_bytes = int64_t{p.padded_filters} * kRowBytes;
  const int64_t variant_bytes = step_bytes * p.time_taps * p.channel_blocks * p.taps * p.taps;
  for (unsigned task = blockIdx.x; task < p.tasks; task += gridDim.x) {
    const Strip strips[kConsumers] = {{p, tile, task, 0}, {p, tile, task, 1}};
    const char* filter = static_cast<const char*>(p.weights) + variant_bytes * strips[0].variant +
                         int64_t{strips[0].first_filter} * kRowBytes;
    for (int time_tap = 0; time_tap < p.time_taps; ++time_tap) {
#pragma unroll 1
      for (int block = 0; block < p.channel_blocks; ++block) {
        input.Claim(kConsumers * (kSubtile + 2 * p.halo) * HaloRowBytes(p, tile));
#pragma unroll
        for (int consumer = 0; consumer < kConsumers; ++consumer) {
          const Strip& strip = strips[consumer];
          LoadBox(input.data() + consumer * p.strip_bytes, input.full(), p.input,
                  block * channel_block, strip.x - p.halo, strip.y - p.halo,
                  p.pages[strip.job][strip.frame + time_tap]);
        }
        input.Advance();
#pragma unroll 1
        for (int tap = 0; tap < p.taps * p.taps; ++tap, filter += step_bytes) {
          weights.Claim(tile.filters * kRowBytes);
          LoadBytes(weights.data(), weights.full(), filter, tile.filters * kRowBytes);
          weights.Advance();
        }
      }
    }
  }
}

// Adds every tap of one input stage to `sums`, over the first `kBytes` of each pixel.
template <typename Output, int kBytes>
__device__ __forceinline__ void AddStage(const ConvParams& p, int first_tap, Ring& input,
                                         Ring& weights, UsedStages& used,
                                         typename Output::Sums& sums) {
  constexpr Tile kTile = Output::kTile;
  const int row_bytes = HaloRowBytes(p, kTile);
  input.Await();
#pragma unroll 1
  for (int dy = 0; dy < p.taps; ++dy) {
#pragma unroll 1
    for (int dx = 0; dx < p.taps; ++dx) {
      const SharedMatrix a = SharedMatrix::At(
          input.data() + first_tap + dy * row_bytes + dx * kRowBytes, Swizzle::k64Bytes, row_bytes);
      const SharedMatrix b = SharedMatrix::At(weights.data(), Swizzle::k64Bytes, 8 * kRowBytes);
      weights.Await();
      BeginProducts();
#pragma unroll
      for (int k = 0; k < kBytes; k += kProductBytes) {
#pragma unroll
        for (int m = 0; m < kTile.subtiles; ++m) {
          Product<typename Output::Operand>(sums[m], a + (m * kSubtile * kRowBytes + k), b + k);
        }
      }
      CommitProducts();
      WaitForProducts<1>();
      used.Release();
      used.weights = weights.empty();
      weights.Advance();
    }
  }
  used.input = input.empty();
  input.Advance();
}

// Adds every tap of one strip to `sums`. `first_tap` is the offset of its first within an input
// stage.
template <typename Output>
__device__ __forceinline__ void Accumulate(const ConvParams& p, int first_tap, Ring& input,
                                           Ring& weights, typename Output::Sums& sums) {
  UsedStages used;
  PinRegisters(sums);
  if constexpr (sizeof(typename Output::Operand) == 1) {
#pragma unroll 1
    for (int time_tap = 0; time_tap < p.time_taps; ++time_tap) {
#pragma unroll 1
      for (int block = 0; block < p.whole_blocks; ++block) {
        AddStage<Output, kRowBytes>(p, first_tap, input, weights, used, sums);
      }
#pragma unroll 1
      for (int block = p.whole_blocks; block < p.channel_blocks; ++block) {
        AddStage<Output, kProductBytes>(p, first_tap, input, weights, used, sums);
      }
    }
  } else {
#pragma unroll 1
    for (int stage = 0; stage < p.time_taps * p.channel_blocks; ++stage) {
      AddStage<Output, kRowBytes>(p, first_tap, input, weights, used, sums);
    }
  }
  WaitForProducts<0>();
  PinRegisters(sums);
  used.Release();
}

template <typename Output>
__device__ __forceinline__ void Consume(const ConvParams& p, int consumer) {
  constexpr Tile kTile = Output::kTile;
  auto [input, weights, staging] = Rings(p, kTile);
  for (unsigned task = blockIdx.x; task < p.tasks; task += gridDim.x) {
    const Strip strip(p, kTile, task, consumer);
    typename Output::Sums sums;
    Output::Begin(p, strip, sums);
    // An upsampled pixel sees the 2x2 corner of its input pixel's surroundings that it lies in.
    const int corner = strip.phase_y(p) * HaloRowBytes(p, kTile) + strip.phase_x(p) * kRowBytes;
    Accumulate<Output>(p, consumer * p.strip_bytes + corner, input, weights, sums);
    Output::End(p, task, strip, sums, staging);
  }
}

template <typename Output>
__global__ void __launch_bounds__(kThreads, 1) Conv(const __grid_constant__ ConvParams p) {
  constexpr Tile kTile = Output::kTile;
  const int warp = WarpIndex();
  if (threadIdx.x == 0) {
    const Rings rings(p, kTile);
    rings.input.Init(1, kConsumerWarps);
    rings.weights.Init(1, kConsumerWarps);
    rings.staging.Init(kConsumerWarps * 32, kFinishers * 32);
  }
  PublishBarriers();
  ReleaseNextKernel();
  WaitForPreviousKernel();

  if (warp < kConsumerWarps) {
    GrowRegisters<224>();
    Consume<Output>(p, warp / 4);
  } else {
    ShrinkRegisters<56>();
    if (warp < kConsumerWarps + kFinishers) {
      Output::Finish(p, Rings(p, kTile).staging, warp - kConsumerWarps);
    } else if (threadIdx.x % 32 == 0) {
      Load(p, kTile, kRowBytes / sizeof(typename Output::Operand));
    }
  }
}

template <typename T, typename Operand = T>
auto KernelFor(Tile tile) {
  if constexpr (std::is_same_v<T, Operand>) {
    if (tile == kPixelTile) return Conv<PixelOutput<T, 1>>;
    if (tile == kPatchTile) return Conv<PixelOutput<T, 2>>;
  }
  if (tile == kWideTile)
    return Conv<FrameOutput<T, Operand, kWideTile.filters, kWideTile.subtiles>>;
  if (tile == kLongTile)
    return Conv<FrameOutput<T, Operand, kLongTile.filters, kLongTile.subtiles>>;
  if (tile == kEvenTile)
    return Conv<FrameOutput<T, Operand, kEvenTile.filters, kEvenTile.subtiles>>;
  return Conv<FrameOutput<T, Operand, kSmallTile.filters, kSmallTile.subtiles>>;
}

}  // namespace

cudaError_t LaunchConv(const ConvParams& params, Tile tile, DType dtype, bool int8, int blocks,
                       cudaStream_t stream) {
  auto kernel = int8 ? KernelFor<__half, int8_t>(tile) : KernelFor<__half>(tile);
  if (dtype == DType::kBf16) kernel = KernelFor<__nv_bfloat16>(tile);
  return LaunchEarly(kernel, blocks, kThreads, kSharedBytes, stream, params);
}

}  // namespace vaestream::sm90
