// Bias, residual, RMSNorm and SiLU in one pass over a convolution's output.
//
// A group of 1 to 32 adjacent lanes shares a pixel. Each lane keeps a few vectors in registers, so
// memory is read once; what a very wide pixel has beyond those is read a second time.
#include "kernels/sets/cuda/elements.cuh"
#include "kernels/sets/cuda/launch.h"

namespace vaestream::cuda {
namespace {

constexpr int kThreads = 256;

// One lane's view of one pixel.
template <typename T>
struct PixelAccess {
  static constexpr int kSize = Vector<T>::kSize;

  struct Operands {
    Vector<T> in;
    Vector<T> residual;
  };

  const EpilogueArgs& args;
  const EpilogueArgs::Frame& frame;
  int64_t pixel;

  __device__ __forceinline__ Operands Load(int channel) const {
    Operands operands = {Vector<T>::Load(frame.in, pixel * args.in_pitch + channel), {}};
    if (frame.residual != nullptr) {
      operands.residual = Vector<T>::Load(frame.residual, pixel * args.channels + channel);
    }
    return operands;
  }

  // Returns the sum's squares.
  __device__ __forceinline__ float Sum(const Operands& operands, int channel,
                                       float (&sum)[kSize]) const {
    LoadFloats(frame.bias + channel, sum);
    float squares = 0;
#pragma unroll
    for (int i = 0; i < kSize; ++i) {
      sum[i] = operands.in[i] + sum[i] + operands.residual[i];
      squares += sum[i] * sum[i];
    }
    return squares;
  }

  __device__ __forceinline__ void Store(const float (&sum)[kSize], int channel, float scale) const {
    const int64_t element = pixel * args.channels + channel;
    if (frame.raw != nullptr) Vector<T>::Pack(sum).Store(frame.raw, element);
    if (args.norm == NormMode::kNone) return;
    float normed[kSize];
    LoadFloats(args.gamma + channel, normed);
#pragma unroll
    for (int i = 0; i < kSize; ++i) {
      normed[i] *= sum[i] * scale;
      if (args.norm == NormMode::kSilu) normed[i] = __fdividef(normed[i], 1 + __expf(-normed[i]));
    }
    Vector<T>::Pack(normed).Store(frame.normed, element);
  }
};

// Grid: (stretches of a frame, frames).
template <typename T, int kHeld>
__global__ void __launch_bounds__(kThreads)
    NormSilu(const __grid_constant__ EpilogueArgs args, int log2_lanes) {
  constexpr int kSize = Vector<T>::kSize;
  const int lanes = 1 << log2_lanes;
  const PixelAccess<T> access = {args, args.frame[blockIdx.y],
                                 (int64_t{blockIdx.x} * kThreads + threadIdx.x) >> log2_lanes};
  // Lanes past the frame's end have no channels, but stay for the shuffles.
  const int end = access.pixel < args.pixels ? args.channels : 0;
  const int first = static_cast<int>(threadIdx.x & (lanes - 1)) * kSize;
  const int step = lanes * kSize;

  typename PixelAccess<T>::Operands operands[kHeld];
#pragma unroll
  for (int i = 0; i < kHeld; ++i) {
    if (first + i * step < end) operands[i] = access.Load(first + i * step);
  }
  float held[kHeld][kSize];
  float extra[kSize];
  float squares = 0;
#pragma unroll
  for (int i = 0; i < kHeld; ++i) {
    if (first + i * step < end) squares += access.Sum(operands[i], first + i * step, held[i]);
  }
#pragma unroll 1
  for (int c = first + kHeld * step; c < end; c += step) {
    squares += access.Sum(access.Load(c), c, extra);
  }

  const float scale = InverseLength(SumAcrossLanes(squares, lanes) + args.epsilon);

#pragma unroll
  for (int i = 0; i < kHeld; ++i) {
    if (first + i * step < end) access.Store(held[i], first + i * step, scale);
  }
#pragma unroll 1
  for (int c = first + kHeld * step; c < end; c += step) {
    access.Sum(access.Load(c), c, extra);
    access.Store(extra, c, scale);
  }
}

template <typename T>
void Launch(const EpilogueArgs& args, cudaStream_t stream) {
  const int vectors = args.channels / Vector<T>::kSize;
  int log2_lanes = 0;
  while (log2_lanes < 5 && (4 << log2_lanes) < vectors) ++log2_lanes;
  const dim3 grid(CeilDiv<int64_t>(args.pixels << log2_lanes, kThreads), args.frames);
  // Wan 2.1's widths are three times a power of two, and fewer registers mean more warps.
  const auto kernel = vectors <= (3 << log2_lanes) ? NormSilu<T, 3> : NormSilu<T, 4>;
  kernel<<<grid, kThreads, 0, stream>>>(args, log2_lanes);
}

}  // namespace

cudaError_t LaunchNormSilu(const EpilogueArgs& args, DType dtype, cudaStream_t stream) {
  return DispatchDType(dtype, [&](auto element) { Launch<decltype(element)>(args, stream); });
}

}  // namespace vaestream::cuda
