// The output of the last convolution, which is small enough for the consumers to write themselves.
#ifndef VAESTREAM_KERNELS_SETS_SM90_CONV_PIXELS_CUH_
#define VAESTREAM_KERNELS_SETS_SM90_CONV_PIXELS_CUH_

#include "kernels/sets/cuda/elements.cuh"
#include "kernels/sets/sm90/conv_strip.cuh"
#include "kernels/sets/sm90/ring.cuh"

namespace vaestream::sm90 {

// A thread holds every channel of the frame that its quarter numbers. kSide is Pixels::patch.
template <typename T, int kSide>
class PixelOutput {
 public:
  static constexpr Tile kTile = kSide == 1 ? kPixelTile : kPatchTile;
  using Operand = T;
  using Sums = float[kTile.subtiles][kTile.filters / 2];

  static __device__ __forceinline__ void Begin(const ConvParams& p, const Strip& /*strip*/,
                                               Sums& sums) {
#pragma unroll
    for (int i = 0; i < kRows * kChannels; ++i) {
      At(sums, i / kChannels, i % kChannels) = static_cast<const float*>(p.bias)[i % kChannels];
    }
  }

  static __device__ __forceinline__ void End(const ConvParams& p, unsigned /*task*/,
                                             const Strip& strip, Sums& sums, Ring& /*staging*/) {
    const int frame = Quarter();
    if (frame >= p.time_taps - 2) return;
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      const int x = strip.x + row / 2 * kSubtile + ColumnInSubtile();
      const int y = strip.y + FirstRowOfWarp() + row % 2;
      if (x >= p.extent.width || y >= p.extent.height) continue;
      cuda::StorePatch<kSide>(p.pixels[strip.job], int64_t{frame} * p.extent.height + y, x,
                              p.extent.width, [&](int c) { return At(sums, row, c); });
    }
  }

  static __device__ void Finish(const ConvParams& /*p*/, Ring /*staging*/, int /*finisher*/) {}

 private:
  static constexpr int kRows = 2 * kTile.subtiles;  // The thread's pixels.
  static constexpr int kChannels = kTile.filters / kPixelFrames;

  static __device__ __forceinline__ float& At(Sums& sums, int row, int c) {
    return sums[row / 2][c / 2 * 4 + row % 2 * 2 + c % 2];
  }
};

}  // namespace vaestream::sm90

#endif  // VAESTREAM_KERNELS_SETS_SM90_CONV_PIXELS_CUH_
