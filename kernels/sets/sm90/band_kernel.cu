// The products of a form in bands: for each plane, a convolution of three taps along a line.
//
// Blocks are persistent. One loader fills each stage with 64 bytes of each pixel of two strips, and
// with the weights of the three taps. Two consumer warpgroups each sum one strip, and store the
// sums as they are, since all else is left to the pass that follows.
//
// The two blocks of a cluster have the same filters, and each loads half of them for both. The card
// is at its power limit, so reading a third less from L2 gains about 1%.
#include <algorithm>

#include "kernels/sets/cuda/elements.cuh"
#include "kernels/sets/sm90/band_params.h"
#include "kernels/sets/sm90/launch.cuh"
#include "kernels/sets/sm90/ring.cuh"
#include "kernels/sets/sm90/wgmma.cuh"

namespace vaestream::sm90 {
namespace {

constexpr int kThreads = (kConsumers + 1) * kWarpgroupThreads;

template <int kFilters, int kSubtiles, int kCluster>
struct BandKernel {
  static constexpr int kStripPixels = kSubtiles * kLineSubtile;
  static constexpr int kBoxBytes = (kStripPixels + kLineTaps - 1) * kRowBytes;
  static constexpr int kStripBytes = kStripPixels * kRowBytes + 512;  // Keeps the swizzle's period.
  static constexpr int kTapBytes = kFilters * kRowBytes;
  static constexpr int kStageBytes = kConsumers * kStripBytes + kLineTaps * kTapBytes;
  static constexpr int kStages = (kSharedBytes - kSharedOverhead) / kStageBytes;

  // Tasks that run at the same time differ first in their filters and then in their frame, so that
  // the input which they share is in L2.
  struct Strip {
    int filter_set;
    int first_filter;
    int page;  // Of the sums, and of the first tap in time.
    int plane;
    int first;  // Pixel of the plane. Those past its end read as zeros, which take less power.
    int job;

    __device__ __forceinline__ Strip(const BandParams& p, unsigned task, int consumer) {
      filter_set = static_cast<int>(task / p.tasks_in_plane);
      task %= p.tasks_in_plane;
      first_filter = NextDigit(task, p.filter_tiles) * kFilters;
      task = (task * kCluster + blockIdx.x % kCluster) * kConsumers + consumer;
      page = filter_set / p.planes + NextDigit(task, p.frames);
      plane = filter_set % p.planes;
      first = NextDigit(task, p.strips_in_plane) * kStripPixels;
      job = static_cast<int>(task);
      // The last task is filled up with strips that write nothing.
      if (job >= p.jobs) {
        job = 0;
        first = p.plane_pixels + 1;
      }
    }
  };

  static __device__ __forceinline__ Ring Stages() {
    return {AlignedSharedMemory() + kSharedOverhead / 2, AlignedSharedMemory(), kStages,
            kStageBytes};
  }

  static __device__ __forceinline__ void Load(const BandParams& p) {
    Ring ring = Stages();
    const int64_t tap_step = int64_t{p.padded_filters} * kRowBytes;
    for (unsigned task = blockIdx.x / kCluster; task < p.tasks; task += gridDim.x / kCluster) {
      const Strip strips[kConsumers] = {{p, task, 0}, {p, task, 1}};
      const char* filter =
          static_cast<const char*>(p.weights) +
          tap_step * kLineTaps * p.channel_blocks * p.time_taps * strips[0].filter_set +
          int64_t{strips[0].first_filter} * kRowBytes;
      for (int time_tap = 0; time_tap < p.time_taps; ++time_tap) {
#pragma unroll 1
        for (int block = 0; block < p.channel_blocks; ++block, ring.Advance()) {
          ring.Claim(kConsumers * kBoxBytes + kLineTaps * kTapBytes);
#pragma unroll
          for (int consumer = 0; consumer < kConsumers; ++consumer) {
            const Strip& strip = strips[consumer];
            LoadBox(ring.data() + consumer * kStripBytes, ring.full(), p.input,
                    block * kRowBytes / 2, strip.first - 1, strip.plane,
                    p.pages[strip.job][strip.page + time_tap]);
          }
#pragma unroll
          for (int tap = 0; tap < kLineTaps; ++tap, filter += tap_step) {
            const uint32_t to = ring.data() + kConsumers * kStripBytes + tap * kTapBytes;
            const uint32_t share = blockIdx.x % kCluster * (kTapBytes / kCluster);
            if constexpr (kCluster == 1) {
              LoadBytes(to, ring.full(), filter, kTapBytes);
            } else {
              LoadBytesToCluster(to + share, ring.full(), filter + share, kTapBytes / kCluster,
                                 kCluster);
            }
          }
        }
      }
    }
  }

  // A stage is free once the consumers of every block are done with it.
  static __device__ __forceinline__ void Release(uint32_t barrier) {
    if constexpr (kCluster == 1) {
      Ring::Release(barrier);
    } else if (barrier != 0 && threadIdx.x % 32 < kCluster) {
      ArriveInCluster(barrier, threadIdx.x % 32);
    }
  }

  using Sums = float[kSubtiles][kFilters / 2];

  static __device__ __forceinline__ void Accumulate(const BandParams& p, int consumer, Ring& ring,
                                                    Sums& sums) {
    uint32_t used = 0;  // The stage whose products may still be running.
    PinRegisters(sums);
#pragma unroll 1
    for (int stage = 0; stage < p.time_taps * p.channel_blocks; ++stage, ring.Advance()) {
      const auto matrix = [&](int offset) {
        return SharedMatrix::At(ring.data() + offset, Swizzle::k64Bytes, 8 * kRowBytes);
      };
      const SharedMatrix a = matrix(consumer * kStripBytes), b = matrix(kConsumers * kStripBytes);
      ring.Await();
      BeginProducts();
#pragma unroll
      for (int i = 0; i < kLineTaps * 2 * kSubtiles; ++i) {
        const int m = i % kSubtiles, k = i / kSubtiles % 2 * kProductBytes, tap = i / kSubtiles / 2;
        Product<__half>(sums[m], a + ((m * kLineSubtile + tap) * kRowBytes + k),
                        b + (tap * kTapBytes + k));
      }
      CommitProducts();
      WaitForProducts<1>();
      Release(used);
      used = ring.empty();
    }
    WaitForProducts<0>();
    PinRegisters(sums);
    Release(used);
  }

  static __device__ __forceinline__ void Store(const BandParams& p, const Strip& strip,
                                               const Sums& sums) {
    const int channel = strip.first_filter + Quarter() * 8;
#pragma unroll
    for (int i = 0; i < 2 * kSubtiles; ++i) {
      const int pixel = strip.first + i / 2 * kLineSubtile + RowOfProduct(i % 2);
      const int channels = pixel < p.plane_pixels ? p.out_channels - channel : 0;
      auto* to = static_cast<__half*>(p.sums[strip.job][strip.page]) +
                 int64_t{strip.plane * p.plane_pixels + pixel} * p.out_channels + channel;
#pragma unroll
      for (int group = 0; group < kFilters / 32; ++group) {
        float values[8];
#pragma unroll
        for (int c = 0; c < 8; ++c) values[c] = sums[i / 2][SumIndex(i % 2, group, c)];
        if (group * 32 < channels) cuda::Vector<__half>::Pack(values).Store(to, group * 32);
      }
    }
  }

  static __device__ __forceinline__ void Consume(const BandParams& p, int consumer) {
    Ring ring = Stages();
    for (unsigned task = blockIdx.x / kCluster; task < p.tasks; task += gridDim.x / kCluster) {
      Sums sums = {};
      Accumulate(p, consumer, ring, sums);
      Store(p, Strip(p, task, consumer), sums);
    }
  }
};

template <int kFilters, int kSubtiles, int kCluster>
__global__ void __launch_bounds__(kThreads, 1) Bands(const __grid_constant__ BandParams p) {
  using Kernel = BandKernel<kFilters, kSubtiles, kCluster>;
  const int warp = WarpIndex();
  if (threadIdx.x == 0) Kernel::Stages().Init(1, kCluster * kConsumerWarps);
  PublishBarriers();
  if (kCluster > 1) SyncCluster();
  WaitForPreviousKernel();
  // No block may end while another can still arrive at its barriers.
  if (warp < kConsumerWarps) {
    GrowRegisters<232>();
    Kernel::Consume(p, warp / 4);
    if (kCluster > 1) SyncCluster();
  } else {
    ShrinkRegisters<40>();
    if (threadIdx.x == kConsumerWarps * 32) Kernel::Load(p);
    __syncwarp();
    if (kCluster > 1) SyncCluster();
  }
}

template <int kCluster>
auto KernelFor(Tile tile) {
  if (tile == kWideTile) return Bands<kWideTile.filters, kWideTile.subtiles, kCluster>;
  if (tile == kEvenTile) return Bands<kEvenTile.filters, kEvenTile.subtiles, kCluster>;
  if (tile == kBroadTile) return Bands<kBroadTile.filters, kBroadTile.subtiles, kCluster>;
  if (tile == kNarrowTile) return Bands<kNarrowTile.filters, kNarrowTile.subtiles, kCluster>;
  return Bands<kShortTile.filters, kShortTile.subtiles, kCluster>;
}

}  // namespace

cudaError_t LaunchBands(const BandParams& params, Tile tile, int multiprocessors,
                        cudaStream_t stream) {
  const int clusters = std::min(params.tasks, multiprocessors / params.cluster);
  return LaunchEarly(params.cluster == 1 ? KernelFor<1>(tile) : KernelFor<2>(tile),
                     clusters * params.cluster, kThreads, kSharedBytes, stream, params,
                     params.cluster);
}

}  // namespace vaestream::sm90
