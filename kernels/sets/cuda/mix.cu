// Everything between two Winograd convolutions in one pass: the first one's output transform, bias,
// residual, RMSNorm and SiLU, then the second one's input transform and its history.
//
// A group of 1 to 32 adjacent lanes shares a pixel, in every frame of the tile. Memory bounds it,
// so the matrices are applied densely, zeros and all.
#include "kernels/sets/cuda/elements.cuh"
#include "kernels/sets/cuda/launch.h"

namespace vaestream::cuda {
namespace {

constexpr int kThreads = 128;
using Halves = Vector<__half>;

__device__ __forceinline__ Halves LoadOrZero(const void* page, int64_t element) {
  return page != nullptr ? Halves::Load(page, element) : Halves{};
}

// One vector of each frame's sum. Adds their squares to `squares`.
template <int kFrames>
__device__ __forceinline__ void Sum(const MixArgs& args, const MixArgs::Pages& pages,
                                    int64_t element, int channel, Halves (&sums)[kFrames],
                                    float (&squares)[kFrames]) {
  Halves in[kFrames + 2];
#pragma unroll
  for (int j = 0; j < kFrames + 2; ++j) in[j] = LoadOrZero(pages.in[j], element);
#pragma unroll
  for (int t = 0; t < kFrames; ++t) sums[t] = LoadOrZero(pages.residual[t], element);
  float bias[8];
  LoadFloats(args.bias + channel, bias);
#pragma unroll
  for (int t = 0; t < kFrames; ++t) {
    float sum[8];
#pragma unroll
    for (int c = 0; c < 8; ++c) {
      sum[c] = bias[c] + sums[t][c];
#pragma unroll
      for (int j = 0; j < kFrames + 2; ++j) sum[c] = fmaf(args.before[t][j], in[j][c], sum[c]);
      squares[t] = fmaf(sum[c], sum[c], squares[t]);
    }
    sums[t] = Halves::Pack(sum);
  }
}

// One vector of each point. `scales` take each frame's sum to half a unit vector.
template <int kFrames>
__device__ __forceinline__ void StorePoints(const MixArgs& args, const MixArgs::Pages& pages,
                                            int64_t element, int channel,
                                            const Halves (&sums)[kFrames],
                                            const float (&scales)[kFrames]) {
  const Halves kept[] = {LoadOrZero(pages.kept[0], element), LoadOrZero(pages.kept[1], element)};
  float gamma[8];
  LoadFloats(args.gamma + channel, gamma);
  float normed[kFrames][8];
#pragma unroll
  for (int i = 0; i < kFrames * 8; ++i) {
    normed[i / 8][i % 8] = Activate(sums[i / 8][i % 8] * scales[i / 8] * gamma[i % 8], args.norm);
  }
#pragma unroll
  for (int j = 0; j < kFrames + 2; ++j) {
    float point[8];
#pragma unroll
    for (int c = 0; c < 8; ++c) {
      point[c] = fmaf(args.after[j][0], kept[0][c], args.after[j][1] * kept[1][c]);
#pragma unroll
      for (int t = 0; t < kFrames; ++t)
        point[c] = fmaf(args.after[j][t + 2], normed[t][c], point[c]);
    }
    if (pages.normed[j] != nullptr) Halves::Pack(point).Store(pages.normed[j], element);
  }
  if (pages.kept[0] == nullptr) return;
  Halves::Pack(normed[kFrames - 2]).Store(pages.kept[0], element);
  Halves::Pack(normed[kFrames - 1]).Store(pages.kept[1], element);
}

// Grid: (stretches of a frame, jobs).
template <int kFrames, int kHeld>
__global__ void __launch_bounds__(kThreads, kFrames* kHeld > 12 ? 2 : 3)
    Mix(const __grid_constant__ MixArgs args, int log2_lanes) {
  const MixArgs::Pages& pages = args.job[blockIdx.y];
  const int lanes = 1 << log2_lanes;
  const int64_t pixel = (int64_t{blockIdx.x} * kThreads + threadIdx.x) >> log2_lanes;
  // Lanes past the frame's end have no channels, but stay for the shuffles.
  const int end = pixel < args.pixels ? args.channels : 0;
  const int first = static_cast<int>(threadIdx.x & (lanes - 1)) * 8;

  Halves sums[kHeld][kFrames];
  float scales[kFrames] = {};
#pragma unroll
  for (int i = 0; i < kHeld; ++i) {
    const int channel = first + i * lanes * 8;
    if (channel < end) Sum(args, pages, pixel * args.channels + channel, channel, sums[i], scales);
  }
#pragma unroll
  for (float& scale : scales)
    scale = InverseLength(SumAcrossLanes(scale, lanes) + args.epsilon) / 2;
#pragma unroll
  for (int i = 0; i < kHeld; ++i) {
    const int channel = first + i * lanes * 8;
    const int64_t element = pixel * args.channels + channel;
    if (channel >= end) break;
    if (args.norm != NormMode::kNone) StorePoints(args, pages, element, channel, sums[i], scales);
#pragma unroll
    for (int t = 0; t < kFrames; ++t) {
      if (pages.raw[t] != nullptr) sums[i][t].Store(pages.raw[t], element);
    }
  }
}

template <int kFrames>
auto KernelFor(int held) {
  if (held <= 2) return held == 1 ? Mix<kFrames, 1> : Mix<kFrames, 2>;
  return held == 3 ? Mix<kFrames, 3> : Mix<kFrames, 4>;
}

}  // namespace

cudaError_t LaunchMix(const MixArgs& args, cudaStream_t stream) {
  // As many lanes as divide the pixel evenly, and more if a lane would hold too much.
  const int vectors = args.channels / 8;
  int log2_lanes = 0;
  while (log2_lanes < 5 && (vectors % (2 << log2_lanes) == 0 || vectors > (4 << log2_lanes))) {
    ++log2_lanes;
  }
  const int held = CeilDiv(vectors, 1 << log2_lanes);
  const dim3 grid(CeilDiv<int64_t>(args.pixels << log2_lanes, kThreads), args.jobs);
  const auto kernel = args.frames == 2 ? KernelFor<2>(held) : KernelFor<4>(held);
  kernel<<<grid, kThreads, 0, stream>>>(args, log2_lanes);
  return cudaGetLastError();
}

}  // namespace vaestream::cuda
