// How a warpgroup holds 64 pixels of a transformer's stream. A thread has two, and of each it has 8
// adjacent channels in every group of 32: so it moves 16 bytes at a time, with no shared memory.
#ifndef VAESTREAM_KERNELS_SETS_SM90_LINEAR_ROWS_CUH_
#define VAESTREAM_KERNELS_SETS_SM90_LINEAR_ROWS_CUH_

#include "kernels/sets/cuda/elements.cuh"
#include "kernels/sets/sm90/linear_params.h"
#include "kernels/sets/sm90/ptx.cuh"
#include "kernels/sets/sm90/wgmma.cuh"

namespace vaestream::sm90 {

inline constexpr int kGroups = kLinearWidth / 32;
// The bytes of one packed filter for one group of channels.
inline constexpr int kGroupRowBytes = 64;

// The pixels as the first operand of products, two for each group.
using Operand = uint32_t[2 * kGroups][4];

template <typename T>
class Rows {
 public:
  // The warpgroup's begin at `first`, in a frame of `pixels`.
  __device__ __forceinline__ Rows(int first, int pixels) : first_(first), pixels_(pixels) {}

  __device__ __forceinline__ int pixel(int r) const { return first_ + RowOfProduct(r); }

  // A pixel past the frame's end reads as zeros.
  __device__ __forceinline__ cuda::Vector<T> Load(const void* page, int r, int group) const {
    return pixel(r) < pixels_ ? cuda::Vector<T>::Load(page, Element(r, group, kLinearWidth))
                              : cuda::Vector<T>{};
  }

  __device__ __forceinline__ void Load(const void* page, Operand& operand) const {
#pragma unroll
    for (int i = 0; i < 2 * kGroups; ++i) {
      const int r = i % 2, k = i / 2 * 2;
      const uint4 bits = Load(page, r, i / 2).bits;
      operand[k][r] = bits.x;
      operand[k][2 + r] = bits.y;
      operand[k + 1][r] = bits.z;
      operand[k + 1][2 + r] = bits.w;
    }
  }

  // The page's pixels have `channels`.
  __device__ __forceinline__ void Store(void* page, int channels, int r, int group,
                                        const float (&values)[8]) const {
    if (pixel(r) < pixels_) cuda::Vector<T>::Pack(values).Store(page, Element(r, group, channels));
  }

 private:
  static_assert(kLinearPixels == 64, "the rows of one product");

  __device__ __forceinline__ int64_t Element(int r, int group, int channels) const {
    return int64_t{pixel(r)} * channels + Quarter() * 8 + group * 32;
  }

  const int first_;
  const int pixels_;
};

// Asks for the pixels from `first` on, as many of `count` as the frame has.
__device__ __forceinline__ void PrefetchPixels(const void* page, int first, int count, int pixels) {
  constexpr int kPixelBytes = kLinearWidth * 2;
  PrefetchToL2(static_cast<const char*>(page) + int64_t{first} * kPixelBytes,
               min(count, pixels - first) * kPixelBytes);
}

// The weights of the product with step `k` of an operand, where each group has `filters`.
__device__ __forceinline__ SharedMatrix PackedStep(uint32_t packed, int filters, int k) {
  return SharedMatrix::At(packed, Swizzle::k64Bytes, 8 * kGroupRowBytes) +
         (k / 2 * filters * kGroupRowBytes + k % 2 * 32);
}

}  // namespace vaestream::sm90

#endif  // VAESTREAM_KERNELS_SETS_SM90_LINEAR_ROWS_CUH_
