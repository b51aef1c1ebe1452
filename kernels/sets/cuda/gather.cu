// Cat/pad in time, nearest upsampling, and margins. They only move 16-byte words, so they serve
// every dtype.
#include "kernels/sets/cuda/launch.h"

namespace vaestream::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kWordsEach = 4;  // Loads that a thread has in flight.

// Grid: (stretches of a frame, frames).
__global__ void __launch_bounds__(kThreads)
    CatPad(const __grid_constant__ GatherArgs args, int64_t frame_words) {
  const auto* in = static_cast<const uint4*>(args.in[blockIdx.y]);
  uint4* out = static_cast<uint4*>(args.out) + blockIdx.y * frame_words;
  const int64_t first = int64_t{blockIdx.x} * kThreads * kWordsEach + threadIdx.x;
  uint4 words[kWordsEach] = {};
#pragma unroll
  for (int i = 0; i < kWordsEach; ++i) {
    const int64_t word = first + int64_t{i} * kThreads;
    if (in != nullptr && word < frame_words) words[i] = in[word];
  }
#pragma unroll
  for (int i = 0; i < kWordsEach; ++i) {
    const int64_t word = first + int64_t{i} * kThreads;
    if (word < frame_words) out[word] = words[i];
  }
}

// Grid: (stretches of a frame, frames). A thread reads one word and writes it factor^2 times.
__global__ void __launch_bounds__(kThreads)
    Upsample(const __grid_constant__ GatherArgs args, int64_t frame_words) {
  const int64_t word = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  if (word >= frame_words) return;
  const uint4 value = static_cast<const uint4*>(args.in[blockIdx.y])[word];
  const int64_t pixel_words = args.pixel_bytes / sizeof(uint4);
  const auto pixel = static_cast<int>(word / pixel_words);
  const int64_t row_words = pixel_words * args.extent.width * args.factor;
  const int64_t row = int64_t{blockIdx.y} * args.extent.height + pixel / args.extent.width;
  uint4* out = static_cast<uint4*>(args.out) + row * args.factor * row_words +
               pixel % args.extent.width * pixel_words * args.factor + word % pixel_words;
  for (int dy = 0; dy < args.factor; ++dy) {
    for (int dx = 0; dx < args.factor; ++dx) out[dy * row_words + dx * pixel_words] = value;
  }
}

// Where place `at` of an axis with margins comes from, before the axis is enlarged.
__device__ __forceinline__ int Source(const GatherArgs& args, int at, int size) {
  const int last = size * args.factor - 1;
  at -= args.margin;
  if (args.reflects) at = at < 0 ? -at : min(at, 2 * last - at);
  return min(max(at, 0), last) / args.factor;
}

// Grid: (stretches of an output frame, frames). A thread writes one word.
__global__ void __launch_bounds__(kThreads)
    WithMargin(const __grid_constant__ GatherArgs args, int width, int64_t frame_words) {
  const int64_t word = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  if (word >= frame_words) return;
  const int64_t pixel_words = args.pixel_bytes / sizeof(uint4);
  const auto pixel = static_cast<int>(word / pixel_words);
  const int64_t source =
      int64_t{Source(args, pixel / width, args.extent.height)} * args.extent.width +
      Source(args, pixel % width, args.extent.width);
  const auto* in = static_cast<const uint4*>(args.in[blockIdx.y]);
  static_cast<uint4*>(args.out)[blockIdx.y * frame_words + word] =
      in != nullptr ? in[source * pixel_words + word % pixel_words] : uint4{};
}

// Grid: (output rows, stretches of a row).
__global__ void __launch_bounds__(kThreads)
    Interleave(const __grid_constant__ InterleaveArgs args) {
  const int pixel_words = args.pixel_bytes / static_cast<int>(sizeof(uint4));
  const int row_words = 2 * args.extent.width * pixel_words;
  const auto first = static_cast<int>(blockIdx.y * kThreads * kWordsEach + threadIdx.x);
  const auto y = static_cast<int>(blockIdx.x);
  uint4 words[kWordsEach] = {};
#pragma unroll
  for (int i = 0; i < kWordsEach; ++i) {
    const int word = first + i * kThreads;
    if (word >= row_words) break;
    words[i] = static_cast<const uint4*>(
        args.in)[args.Source(y, word / pixel_words) * pixel_words + word % pixel_words];
  }
#pragma unroll
  for (int i = 0; i < kWordsEach; ++i) {
    const int word = first + i * kThreads;
    if (word < row_words) static_cast<uint4*>(args.out)[int64_t{y} * row_words + word] = words[i];
  }
}

int64_t FrameWords(const GatherArgs& args) {
  return args.extent.pixels() * args.pixel_bytes / static_cast<int>(sizeof(uint4));
}

}  // namespace

cudaError_t LaunchCatPad(const GatherArgs& args, cudaStream_t stream) {
  const dim3 grid(CeilDiv(FrameWords(args), int64_t{kThreads} * kWordsEach), args.frames);
  CatPad<<<grid, kThreads, 0, stream>>>(args, FrameWords(args));
  return cudaGetLastError();
}

cudaError_t LaunchUpsample(const GatherArgs& args, cudaStream_t stream) {
  const dim3 grid(CeilDiv<int64_t>(FrameWords(args), kThreads), args.frames);
  Upsample<<<grid, kThreads, 0, stream>>>(args, FrameWords(args));
  return cudaGetLastError();
}

cudaError_t LaunchInterleave(const InterleaveArgs& args, cudaStream_t stream) {
  const int row_words =
      2 * args.extent.width * (args.pixel_bytes / static_cast<int>(sizeof(uint4)));
  const dim3 grid(2 * args.extent.height, CeilDiv(row_words, kThreads * kWordsEach));
  Interleave<<<grid, kThreads, 0, stream>>>(args);
  return cudaGetLastError();
}

cudaError_t LaunchWithMargin(const GatherArgs& args, cudaStream_t stream) {
  const Extent inner = args.extent.Scaled(args.factor);
  const Extent out = {inner.height + 2 * args.margin, inner.width + 2 * args.margin};
  const int64_t words = out.pixels() * args.pixel_bytes / static_cast<int>(sizeof(uint4));
  const dim3 grid(CeilDiv<int64_t>(words, kThreads), args.frames);
  WithMargin<<<grid, kThreads, 0, stream>>>(args, out.width, words);
  return cudaGetLastError();
}

}  // namespace vaestream::cuda
