// The passes over memory of a transformer's blocks. Each has one thread for each vector that it
// writes, on a grid of (stretches of a frame, frames).
#include "kernels/sets/cuda/elements.cuh"
#include "kernels/sets/cuda/transformer_launch.h"

namespace vaestream::cuda {
namespace {

constexpr int kThreads = 256;

// Where a thread's vector lies, in a frame whose pixels have `channels`.
template <typename T>
struct Spot {
  __device__ explicit Spot(int channels) {
    const int64_t element = (int64_t{blockIdx.x} * kThreads + threadIdx.x) * Vector<T>::kSize;
    pixel = element / channels;
    channel = static_cast<int>(element - pixel * channels);
  }

  static dim3 Grid(int64_t pixels, int channels, int frames) {
    return dim3(CeilDiv<int64_t>(pixels * channels / Vector<T>::kSize, kThreads), frames);
  }

  int64_t pixel;
  int channel;
};

template <typename T>
__global__ void __launch_bounds__(kThreads) SwiGlu(const __grid_constant__ SwiGluArgs args) {
  const Spot<T> spot(args.channels);
  if (spot.pixel >= args.pixels) return;
  const int64_t from = 2 * spot.pixel * args.channels + spot.channel;
  const Vector<T> gate = Vector<T>::Load(args.in[blockIdx.y], from);
  const Vector<T> up = Vector<T>::Load(args.in[blockIdx.y], from + args.channels);
  float values[Vector<T>::kSize];
#pragma unroll
  for (int i = 0; i < Vector<T>::kSize; ++i) values[i] = gate[i] / (1 + __expf(-gate[i])) * up[i];
  Vector<T>::Pack(values).Store(args.out[blockIdx.y], spot.pixel * args.channels + spot.channel);
}

// A head lies in adjacent lanes of one warp. `channels` are those that the threads cover.
template <typename T>
__global__ void __launch_bounds__(kThreads)
    Rope(const __grid_constant__ RopeArgs args, int channels) {
  constexpr int kSize = Vector<T>::kSize;
  const Spot<T> spot(channels);
  const bool inside = spot.pixel < int64_t{args.extent.height} * args.extent.width;
  const int64_t element = spot.pixel * args.channels + spot.channel;
  const Vector<T> in = inside ? Vector<T>::Load(args.in[blockIdx.y], element) : Vector<T>{};
  float squares = 0;
#pragma unroll
  for (int i = 0; i < kSize; ++i) squares = fmaf(in[i], in[i], squares);
  const float inverse =
      InverseLength(SumAcrossLanes(squares, args.head_size / kSize) + args.epsilon);
  if (!inside) return;
  if (spot.channel >= args.rotated) return in.Store(args.out[blockIdx.y], element);

  const int first = spot.channel % args.head_size;
  const int y = static_cast<int>(spot.pixel) / args.extent.width;
  const auto row = static_cast<float>(y);
  const auto column = static_cast<float>(static_cast<int>(spot.pixel) - y * args.extent.width);
  float gamma[kSize], values[kSize];
  LoadFloats(args.gamma + first, gamma);
#pragma unroll
  for (int i = 0; i < kSize; i += 2) {
    const int pair = (first + i) / 2;
    float sine = 0, cosine = 0;
    sincosf(args.time[blockIdx.y][pair] + row * args.per_row[pair] + column * args.per_column[pair],
            &sine, &cosine);
    const float even = in[i] * inverse * gamma[i];
    const float odd = in[i + 1] * inverse * gamma[i + 1];
    values[i] = even * cosine - odd * sine;
    values[i + 1] = even * sine + odd * cosine;
  }
  Vector<T>::Pack(values).Store(args.out[blockIdx.y], element);
}

template <typename T>
__global__ void __launch_bounds__(kThreads) Noise(const __grid_constant__ NoiseArgs args) {
  const Spot<T> spot(NoiseArgs::kChannels);
  if (spot.pixel >= int64_t{args.extent.height} * args.extent.width) return;
  float values[Vector<T>::kSize];
#pragma unroll
  for (int i = 0; i < Vector<T>::kSize; ++i) {
    values[i] = NoiseAt(args, static_cast<int>(blockIdx.y), spot.pixel, spot.channel + i);
  }
  Vector<T>::Pack(values).Store(args.out[blockIdx.y],
                                spot.pixel * NoiseArgs::kChannels + spot.channel);
}

}  // namespace

cudaError_t LaunchSwiGlu(const SwiGluArgs& args, DType dtype, cudaStream_t stream) {
  return DispatchDType(dtype, [&](auto element) {
    using T = decltype(element);
    SwiGlu<T>
        <<<Spot<T>::Grid(args.pixels, args.channels, args.frames), kThreads, 0, stream>>>(args);
  });
}

cudaError_t LaunchRope(const RopeArgs& args, DType dtype, cudaStream_t stream) {
  // In place, the channels that pass unchanged need no threads.
  const int channels = args.in[0] == args.out[0] ? args.rotated : args.channels;
  return DispatchDType(dtype, [&](auto element) {
    using T = decltype(element);
    const dim3 grid = Spot<T>::Grid(args.extent.pixels(), channels, args.frames);
    Rope<T><<<grid, kThreads, 0, stream>>>(args, channels);
  });
}

cudaError_t LaunchNoise(const NoiseArgs& args, DType dtype, cudaStream_t stream) {
  return DispatchDType(dtype, [&](auto element) {
    using T = decltype(element);
    const dim3 grid = Spot<T>::Grid(args.extent.pixels(), NoiseArgs::kChannels, args.frames);
    Noise<T><<<grid, kThreads, 0, stream>>>(args);
  });
}

}  // namespace vaestream::cuda
