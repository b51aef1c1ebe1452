// RGB8 to yuv420p. One thread for each block of 2x2 pixels.
#include "kernels/sets/cuda/yuv_launch.h"

namespace vaestream::cuda {
namespace {

constexpr int kThreads = 128;

__global__ void __launch_bounds__(kThreads) ToYuv420p(const YuvArgs args) {
  const int column = static_cast<int>(blockIdx.x * kThreads + threadIdx.x);
  if (column >= args.width / 2) return;
  ConvertYuvBlock(args, static_cast<int>(blockIdx.z), static_cast<int>(blockIdx.y), column);
}

}  // namespace

cudaError_t LaunchToYuv420p(const YuvArgs& args, cudaStream_t stream) {
  const dim3 grid((args.width / 2 + kThreads - 1) / kThreads, args.height / 2, args.frames);
  ToYuv420p<<<grid, kThreads, 0, stream>>>(args);
  return cudaGetLastError();
}

}  // namespace vaestream::cuda
