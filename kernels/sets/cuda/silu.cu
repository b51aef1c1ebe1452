// SiLU where no norm precedes it. One thread for each vector.
#include "kernels/sets/cuda/elements.cuh"
#include "kernels/sets/cuda/launch.h"

namespace vaestream::cuda {
namespace {

constexpr int kThreads = 256;

// Grid: (stretches of a frame, frames).
template <typename T>
__global__ void __launch_bounds__(kThreads) Silu(const __grid_constant__ SiluArgs args) {
  constexpr int kSize = Vector<T>::kSize;
  const int64_t element = (int64_t{blockIdx.x} * kThreads + threadIdx.x) * kSize;
  if (element >= args.values) return;
  const Vector<T> in = Vector<T>::Load(args.in[blockIdx.y], element);
  float values[kSize];
#pragma unroll
  for (int i = 0; i < kSize; ++i) values[i] = in[i] / (1 + __expf(-in[i]));
  Vector<T>::Pack(values).Store(args.out[blockIdx.y], element);
}

}  // namespace

cudaError_t LaunchSilu(const SiluArgs& args, DType dtype, cudaStream_t stream) {
  return DispatchDType(dtype, [&](auto element) {
    using T = decltype(element);
    const dim3 grid(CeilDiv<int64_t>(args.values / Vector<T>::kSize, kThreads), args.frames);
    Silu<T><<<grid, kThreads, 0, stream>>>(args);
  });
}

}  // namespace vaestream::cuda
