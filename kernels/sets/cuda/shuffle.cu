// Depth to space and time. A thread writes one vector of each pixel and frame that an
// input pixel becomes.
#include "kernels/sets/cuda/elements.cuh"
#include "kernels/sets/cuda/launch.h"

namespace vaestream::cuda {
namespace {

constexpr int kThreads = 256;

// Grid: (stretches of a frame, input frames). If `kPhases` is not 0, each channel's phases are
// adjacent in the input and none repeats, so a thread's values are that many whole vectors.
template <typename T, int kPhases>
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

  const auto store = [&](int t, int dy, int dx, const Vector<T>& vector) {
    const int64_t to = int64_t{y + dy} * args.extent.width * args.space + x + dx;
    vector.Store(args.out[blockIdx.y * args.time + t], to * args.out_channels + first);
  };
  float values[kSize];
  if constexpr (kPhases > 0) {
    Vector<T> own[kPhases];
#pragma unroll
    for (int i = 0; i < kPhases; ++i) own[i] = Vector<T>::Load(in, first * kPhases + i * kSize);
#pragma unroll
    for (int phase = 0; phase < kPhases; ++phase) {
#pragma unroll
      for (int i = 0; i < kSize; ++i) {
        values[i] = own[(i * kPhases + phase) / kSize][(i * kPhases + phase) % kSize];
      }
      const int place = kPhases == 2 ? 4 * phase : phase;
      store(place / 4, place / 2 % 2, place % 2, Vector<T>::Pack(values));
    }
    return;
  }

  // This many successive phases have the same values.
  const int alike = args.time * args.space * args.space % args.repeats == 0 ? args.repeats : 1;
  Vector<T> vector = {};
  int phase = 0;
  for (int t = 0; t < args.time; ++t) {
    for (int dy = 0; dy < args.space; ++dy) {
      for (int dx = 0; dx < args.space; ++dx, ++phase) {
        if (phase % alike == 0) {
#pragma unroll
          for (int i = 0; i < kSize; ++i) {
            const int source =
                ((first + i) * args.channel_stride + phase * args.phase_stride) / args.repeats;
            values[i] = source < args.in_channels ? static_cast<float>(in[source]) : 0;
          }
          vector = Vector<T>::Pack(values);
        }
        store(t, dy, dx, vector);
      }
    }
  }
}

}  // namespace

cudaError_t LaunchShuffle(const ShuffleArgs& args, DType dtype, cudaStream_t stream) {
  const int phases = args.time * args.space * args.space;
  const bool whole = args.time <= 2 && args.space <= 2 && args.repeats == 1 &&
                     args.phase_stride == 1 && args.in_channels >= phases * args.out_channels;
  return DispatchDType(dtype, [&](auto element) {
    using T = decltype(element);
    auto kernel = Shuffle<T, 0>;
    if (whole && phases == 2) kernel = Shuffle<T, 2>;
    if (whole && phases > 2) kernel = phases == 4 ? Shuffle<T, 4> : Shuffle<T, 8>;
    const int64_t threads = args.extent.pixels() * args.out_channels / Vector<T>::kSize;
    const dim3 grid(CeilDiv<int64_t>(threads, kThreads), args.frames);
    kernel<<<grid, kThreads, 0, stream>>>(args);
  });
}

}  // namespace vaestream::cuda
