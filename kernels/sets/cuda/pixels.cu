// Bias, clamp and conversion of the last convolution's output. One thread for each sum.
#include "kernels/sets/cuda/elements.cuh"
#include "kernels/sets/cuda/launch.h"

namespace vaestream::cuda {
namespace {

constexpr int kThreads = 256;

template <typename T, int kPatch>
__global__ void __launch_bounds__(kThreads) ToPixels(const PixelArgs args) {
  const int64_t pixel = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  if (pixel >= args.pixels) return;
  constexpr int kSize = Vector<T>::kSize;
  constexpr int kValues = 3 * kPatch * kPatch;
  float sums[kValues] = {};
  for (int tap = 0; tap < args.taps; ++tap) {
    const int64_t first = pixel * args.taps * args.channels + tap * args.tap_step();
#pragma unroll
    for (int i = 0; i < kValues; ++i) {
      sums[i] += Vector<T>::Load(args.in, first + i / kSize * kSize)[i % kSize];
    }
  }
  StorePatch<kPatch>(args.target, pixel / args.width, pixel % args.width, args.width,
                     [&](int i) { return sums[i] + args.bias[i]; });
}

}  // namespace

cudaError_t LaunchToPixels(const PixelArgs& args, DType dtype, cudaStream_t stream) {
  const dim3 grid(CeilDiv<int64_t>(args.pixels, kThreads));
  return DispatchDType(dtype, [&](auto element) {
    using T = decltype(element);
    auto kernel = args.patch == 1 ? ToPixels<T, 1> : ToPixels<T, 2>;
    if (args.patch == 4) kernel = ToPixels<T, 4>;
    kernel<<<grid, kThreads, 0, stream>>>(args);
  });
}

}  // namespace vaestream::cuda
