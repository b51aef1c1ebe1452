// Softmax of fp32 scores, one block for each row. The later passes over a row hit the cache.
#include "kernels/sets/cuda/elements.cuh"
#include "kernels/sets/cuda/launch.h"

namespace vaestream::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kWarps = kThreads / 32;

// Combines every thread's value in a fixed order. `partial` must not be used for anything else.
template <typename Combine>
__device__ float ReduceBlock(float value, float (&partial)[kWarps], Combine combine) {
  for (int other = 16; other > 0; other /= 2) {
    value = combine(value, __shfl_xor_sync(~0U, value, other));
  }
  if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = value;
  __syncthreads();
  value = partial[0];
  for (int warp = 1; warp < kWarps; ++warp) value = combine(value, partial[warp]);
  return value;
}

template <typename T>
__global__ void __launch_bounds__(kThreads) Softmax(const SoftmaxArgs args) {
  constexpr int kSize = Vector<T>::kSize;
  __shared__ float highest_of[kWarps];
  __shared__ float sum_of[kWarps];
  const int64_t row = int64_t{blockIdx.x} * args.pitch;
  // Rows are padded to whole vectors. The padding was never written, so it is not read.
  const auto for_each_vector = [&](auto visit) {
    for (int first = threadIdx.x * kSize; first < args.columns; first += kThreads * kSize) {
      float scores[kSize];
      if (first + kSize <= args.columns) {
        LoadFloats(args.scores + row + first, scores);
      } else {
#pragma unroll
        for (int i = 0; i < kSize; ++i) {
          scores[i] = first + i < args.columns ? args.scores[row + first + i] : -INFINITY;
        }
      }
      visit(scores, first);
    }
  };

  float highest = -INFINITY;
  for_each_vector([&](float (&scores)[kSize], int /*first*/) {
    for (const float score : scores) highest = fmaxf(highest, score);
  });
  highest = ReduceBlock(highest, highest_of, [](float a, float b) { return fmaxf(a, b); });

  float sum = 0;
  for_each_vector([&](float (&scores)[kSize], int /*first*/) {
    for (const float score : scores) sum += __expf(score - highest);
  });
  const float scale = args.total / ReduceBlock(sum, sum_of, [](float a, float b) { return a + b; });

  for_each_vector([&](float (&scores)[kSize], int first) {
    for (float& score : scores) score = __expf(score - highest) * scale;
    Vector<T>::Pack(scores).Store(args.out, row + first);
  });
}

}  // namespace

cudaError_t LaunchSoftmax(const SoftmaxArgs& args, DType dtype, cudaStream_t stream) {
  return DispatchDType(dtype, [&](auto element) {
    Softmax<decltype(element)><<<args.rows, kThreads, 0, stream>>>(args);
  });
}

}  // namespace vaestream::cuda
