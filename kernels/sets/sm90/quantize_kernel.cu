// RMSNorm, SiLU, a fast Hadamard transform and rounding to 8 bits, in one pass.
//
// Lanes share a pixel as hadamard.h lays it out. The transform works on pairs of fp16 that count
// levels, so its own rounding stays near a twentieth of one.
#include <cmath>
#include <utility>

#include "kernels/forms/form.h"
#include "kernels/forms/hadamard.h"
#include "kernels/sets/cuda/elements.cuh"
#include "kernels/sets/sm90/launch.cuh"
#include "kernels/sets/sm90/ptx.cuh"
#include "kernels/sets/sm90/quantize_kernel.h"

namespace vaestream::sm90 {
namespace {

constexpr int kThreads = 256;

template <int kOrder, int kRow>
constexpr uint32_t kPaleyRow = PaleyRow(kOrder, kRow);

template <int kOrder>
__device__ __forceinline__ __half2 SignedSum(const __half2 (&pairs)[kOrder], uint32_t negative) {
  __half2 sum = (negative & 1) != 0 ? -pairs[0] : pairs[0];
#pragma unroll
  for (int i = 1; i < kOrder; ++i) sum = (negative >> i & 1) != 0 ? sum - pairs[i] : sum + pairs[i];
  return sum;
}

// The factor of the matrix that lies within one lane's pairs.
template <int kOrder, int... kRows>
__device__ __forceinline__ void RotatePairs(__half2 (&pairs)[kOrder],
                                            std::integer_sequence<int, kRows...> /*rows*/) {
  if constexpr ((kOrder & (kOrder - 1)) == 0) {
#pragma unroll
    for (int bit = 1; bit < kOrder; bit *= 2) {
#pragma unroll
      for (int i = 0; i < kOrder; ++i) {
        if ((i & bit) != 0) continue;
        const __half2 other = pairs[i | bit];
        pairs[i | bit] = pairs[i] - other;
        pairs[i] += other;
      }
    }
  } else {
    const __half2 sums[] = {SignedSum(pairs, kPaleyRow<kOrder, kRows>)...};
    ((pairs[kRows] = sums[kRows]), ...);
  }
}

// Four levels in one word. Adding 1536 rounds a half, and leaves the level in its low byte.
__device__ __forceinline__ uint32_t PackLevels(const __half2& low, const __half2& high) {
  const auto round = [](__half2 pair) {
    const __half2 top = __float2half2_rn(kTopLevel);
    pair = __hmin2(__hmax2(pair, -top), top) + __float2half2_rn(1536);
    return *reinterpret_cast<const uint32_t*>(&pair);
  };
  return __byte_perm(round(low), round(high), 0x6420);
}

struct Params {
  EpilogueArgs args;
  int log2_lanes;
  float matrix_scale;
};

// Grid: (stretches of a frame, frames).
template <int kVectors>
__global__ void __launch_bounds__(kThreads) Quantize(const __grid_constant__ Params p) {
  const EpilogueArgs::Frame& frame = p.args.frame[blockIdx.y];
  const int lanes = 1 << p.log2_lanes;
  const int first = static_cast<int>(threadIdx.x & (lanes - 1)) * 8;
  const int64_t pixel = (int64_t{blockIdx.x} * kThreads + threadIdx.x) >> p.log2_lanes;
  // Lanes past the frame's end stay for the shuffles.
  const int64_t element = min(pixel, p.args.pixels - 1) * p.args.channels + first;
  ReleaseNextKernel();
  WaitForPreviousKernel();

  cuda::Vector<__half> sums[kVectors];
  float squares = 0;
#pragma unroll
  for (int i = 0; i < kVectors; ++i) {
    sums[i] = cuda::Vector<__half>::Load(frame.in, element + i * lanes * 8);
#pragma unroll
    for (int c = 0; c < 8; ++c) squares = fmaf(sums[i][c], sums[i][c], squares);
  }
  const float scale =
      cuda::InverseLength(cuda::SumAcrossLanes(squares, lanes) + p.args.epsilon) / 2;

  __half2 pairs[4 * kVectors];
#pragma unroll
  for (int i = 0; i < kVectors; ++i) {
    float gamma[8];
    float gain[8];
    cuda::LoadFloats(p.args.gamma + first + i * lanes * 8, gamma);
    cuda::LoadFloats(p.args.int8_gain + first + i * lanes * 8, gain);
    const auto levels = [&](int c) {
      return cuda::Activate(sums[i][c] * scale * gamma[c], p.args.norm) * gain[c];
    };
#pragma unroll
    for (int c = 0; c < 8; c += 2) {
      const float even = levels(c) * p.matrix_scale;
      const float odd = levels(c + 1);
      pairs[4 * i + c / 2] =
          __floats2half2_rn(fmaf(odd, p.matrix_scale, even), fmaf(odd, -p.matrix_scale, even));
    }
  }
  RotatePairs(pairs, std::make_integer_sequence<int, 4 * kVectors>());
#pragma unroll 1
  for (int bit = 1; bit < lanes; bit *= 2) {
    const __half2 sign = __float2half2_rn((threadIdx.x & bit) != 0 ? -1 : 1);
#pragma unroll
    for (__half2& pair : pairs) pair = __hfma2(pair, sign, __shfl_xor_sync(~0U, pair, bit));
  }

  if (pixel >= p.args.pixels) return;
#pragma unroll
  for (int i = 0; i < kVectors; ++i) {
    const __half2* four = pairs + 4 * i;
    *reinterpret_cast<uint2*>(static_cast<int8_t*>(frame.normed) + element + i * lanes * 8) = {
        PackLevels(four[0], four[1]), PackLevels(four[2], four[3])};
  }
}

}  // namespace

cudaError_t LaunchQuantize(const EpilogueArgs& args, cudaStream_t stream) {
  const HadamardShape shape = HadamardShape::Of(args.channels);
  void (*const kernels[])(Params) = {nullptr,     nullptr,     Quantize<2>, Quantize<3>,
                                     Quantize<4>, Quantize<5>, nullptr,     Quantize<7>};
  const dim3 grid(CeilDiv<int64_t>(args.pixels * shape.lanes, kThreads), args.frames);
  const Params params = {args, __builtin_ctz(shape.lanes),
                         1 / std::sqrt(static_cast<float>(args.channels))};
  return LaunchEarly(kernels[shape.vectors], grid, kThreads, 0, stream, params);
}

}  // namespace vaestream::sm90
