// Depth to space and time. A thread writes one vector of each pixel and frame that an
// input pixel becomes.
#include "kernels/sets/cuda/elements.cuh"
#include "kernels/sets/cuda/launch.h"

namespace vaestream::cuda {
namespace {

constexpr int kThreads = 256;

// Grid: (stretches of a frame, input frames).
template <typename T>
__global__ void __launch_bounds__(kThreads) Shuffle(const __grid_constant__ ShuffleArgs args) {
  constexpr int kSize = Vector<T>::kSize;
  const int vectors = args.out_channels / kSize;
  const int64_t index = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  const auto pixel = static_cast<int>(index / vectors);
  const int first = static_cast<int>(index % vectors) * kSize;
  const int x = pixel % args.extent.width * args.space;
  const int y = pixel / args.extent.width * args.space;
  if (y >= args.extent.height * args.space) return;
  const T* in = static_cast<const T*>(args.in[blockIdx.y]) + int64_t{pixel} * args.in_channels;

  const int phases = args.time * args.space * args.space;
  // This many successive phases have the same values.
  const int alike = phases % args.repeats == 0 ? args.repeats : 1;
  Vector<T> vector = {};
  int phase = 0;
  for (int t = 0; t < args.time; ++t) {
    for (int dy = 0; dy < args.space; ++dy) {
      for (int dx = 0; dx < args.space; ++dx, ++phase) {
        if (phase % alike == 0) {
          float values[kSize];
#pragma unroll
          for (int i = 0; i < kSize; ++i) {
            const int source =
                ((first + i) * args.channel_stride + phase * args.phase_stride) / args.repeats;
            values[i] = source < args.in_channels ? static_cast<float>(in[source]) : 0;
          }
          vector = Vector<T>::Pack(values);
        }
        const int64_t to = int64_t{y + dy} * args.extent.width * args.space + x + dx;
        vector.Store(args.out[blockIdx.y * args.time + t], to * args.out_channels + first);
      }
    }
  }
}

}  // namespace

cudaError_t LaunchShuffle(const ShuffleArgs& args, DType dtype, cudaStream_t stream) {
  return DispatchDType(dtype, [&](auto element) {
    using T = decltype(element);
    const int64_t threads = args.extent.pixels() * args.out_channels / Vector<T>::kSize;
    const dim3 grid(CeilDiv<int64_t>(threads, kThreads), args.frames);
    Shuffle<T><<<grid, kThreads, 0, stream>>>(args);
  });
}

}  // namespace vaestream::cuda
