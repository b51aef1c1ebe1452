// Neighbourhood attention over paged keys and values.
//
// Blocks are persistent. One loader streams a task's keys and values, a frame of each in turn.
// Three consumer warpgroups each keep a running softmax for one brick of 4x4x4 queries, whose boxes
// span 14 rows of 16 keys in each frame. They take those in two halves. Each warp has one frame of
// the brick, and spends no exponentials on a frame of keys outside its window.
#include "kernels/sets/cuda/elements.cuh"
#include "kernels/sets/sm90/launch.cuh"
#include "kernels/sets/sm90/neighborhood_params.h"
#include "kernels/sets/sm90/ring.cuh"
#include "kernels/sets/sm90/wgmma.cuh"

namespace vaestream::sm90 {
namespace {

constexpr int kConsumerWarps = kBricks * 4;
constexpr int kThreads = (kBricks + 1) * kWarpgroupThreads;
constexpr int kKeyBytes = kNeighborhoodHead * 2;
constexpr int kKeyRowBytes = kKeyBox.width * kKeyBytes;
constexpr int kStageBytes = kKeyBox.height * kKeyRowBytes;
constexpr int kStages = 5;
constexpr int kBarrierArea = 1024;
constexpr int kSharedBytes = 1024 + kBarrierArea + kStages * kStageBytes;
static_assert(kSharedBytes <= 227 << 10, "the ring must fit one multiprocessor");

constexpr int kHalfRows = (kBrick + kBoxSide - 1) / 2;
constexpr float kLog2E = 1.44269504F;

__device__ __forceinline__ Ring KeyValueRing() {
  return {AlignedSharedMemory() + kBarrierArea, AlignedSharedMemory(), kStages, kStageBytes};
}

// Tasks that run at the same time differ first in their frames, which share most keys.
struct Task {
  int frame;
  int x;
  int y;
  int channel;

  __device__ __forceinline__ Task(const NeighborhoodParams& p, unsigned task)
      : frame(NextDigit(task, p.tasks_in_time) * kBrick),
        x(NextDigit(task, p.tasks_across) * kBrick),
        y(NextDigit(task, p.tasks_down) * kBricks * kBrick),
        channel(static_cast<int>(task) * kNeighborhoodHead) {}

  __device__ int key_frames(const NeighborhoodParams& p) const {
    return min(kBrick, p.frames - frame) + p.time_taps - 1;
  }
};

// The first key of the box of a query, which may lie past the frame's end.
__device__ __forceinline__ int BoxTop(const NeighborhoodParams& p, int y) {
  return BoxStart(y, p.box.height, p.extent.height);
}

__device__ __forceinline__ int BoxLeft(const NeighborhoodParams& p, int x) {
  return BoxStart(x, p.box.width, p.extent.width);
}

__device__ __forceinline__ void Load(const NeighborhoodParams& p) {
  Ring ring = KeyValueRing();
  for (unsigned number = blockIdx.x; number < p.tasks; number += gridDim.x) {
    const Task task(p, number);
#pragma unroll 1
    for (int i = 0; i < 2 * task.key_frames(p); ++i, ring.Advance()) {
      ring.Claim(kStageBytes);
      LoadBox(ring.data(), ring.full(), p.keys, i % 2 * p.channels + task.channel,
              BoxLeft(p, task.x), BoxTop(p, task.y), p.pages[task.frame + i / 2]);
    }
  }
}

// A thread's two queries, which lie in one column. Of each row of keys it has four scores for each.
template <typename T, bool kLow>
class Queries {
 public:
  __device__ __forceinline__ Queries(const NeighborhoodParams& p, const Task& task, int warp)
      : p_(p), frame_(task.frame + warp % 4) {
    const int top = task.y + warp / 4 * kBrick;
    const int lane = static_cast<int>(threadIdx.x % 32);
    const int x = task.x + lane / 4 % kBrick, y = top + lane / 4 / kBrick;
    first_row_ = BoxTop(p, top) - BoxTop(p, task.y);
    rows_ = frame_ < p.frames && x < p.extent.width ? p.extent.height - y : 0;
    origin_ = (int64_t{y} * p.extent.width + x) * p.channels + task.channel + 2 * Quarter();
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int column = BoxLeft(p, task.x) + i / 2 * 8 + 2 * Quarter() + i % 2 - BoxLeft(p, x);
      column_mask_[i] = column >= 0 && column < p.box.width ? 0 : -INFINITY;
    }
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      box_top_[r] = BoxTop(p, y + 2 * r) - BoxTop(p, top);
#pragma unroll
      for (int j = 0; j < kNeighborhoodHead / 8; ++j) {
        queries_[j / 2][j % 2 * 2 + r] = 2 * r < rows_ ? *Pair(p.queries[frame_], r, j) : 0;
      }
    }
  }

  // These two begin products, for one half of the rows of a stage.
  __device__ __forceinline__ void Score(uint32_t keys, int half) {
    const SharedMatrix b = Half(keys, half);
    Product<T, With::kNewSums>(scores_, queries_[0], b);
#pragma unroll
    for (int k = 1; k < kNeighborhoodHead / 16; ++k) Product<T>(scores_, queries_[k], b + k * 32);
  }

  __device__ __forceinline__ void AddValues(uint32_t values, int half) {
    const SharedMatrix b = Half(values, half);
#pragma unroll
    for (int row = 0; row < kHalfRows; ++row) {
      Product<T, With::kTransposedB>(out_, weights_[row], b + row * kKeyRowBytes);
    }
  }

  __device__ __forceinline__ void Begin() {
    PinRegisters(out_);
    PinRegisters(weights_);
    PinRegisters(queries_);
    BeginProducts();
  }

  __device__ __forceinline__ void Finish() {
    CommitProducts();
    WaitForProducts<0>();
    PinRegisters(scores_);
    PinRegisters(out_);
  }

  // Turns the scores into weights. `tap` is that of the keys' frame in the warp's window.
  __device__ __forceinline__ void Weigh(int tap, int half) {
    if (tap < 0 || tap >= p_.time_taps) {
#pragma unroll
      for (int i = 0; i < 4 * kHalfRows; ++i) weights_[i / 4][i % 4] = 0;
      return;
    }
    MaskRows(half);
    RaiseHighest();
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      float offsets[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) offsets[i] = fmaf(highest_[r], -kLog2E, column_mask_[i]);
#pragma unroll
      for (int row = 0; row < kHalfRows; ++row) {
        float weights[4];
#pragma unroll
        for (int i = 0; i < 4; ++i) weights[i] = Exp2(fmaf(score(row, r, i), kLog2E, offsets[i]));
        total_[r] += (weights[0] + weights[1]) + (weights[2] + weights[3]);
        weights_[row][r] = cuda::PackPair<T>(weights[0], weights[1]);
        weights_[row][2 + r] = cuda::PackPair<T>(weights[2], weights[3]);
      }
    }
  }

  __device__ __forceinline__ void Store() const {
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const float inverse = 1 / SumAcrossRow(total_[r]);
#pragma unroll
      for (int j = 0; j < kNeighborhoodHead / 8; ++j) {
        const float* pair = &out_[4 * j + 2 * r];
        if (2 * r < rows_) {
          *const_cast<uint32_t*>(Pair(p_.out[frame_], r, j)) =
              cuda::PackPair<T>(pair[0] * inverse, pair[1] * inverse);
        }
      }
    }
  }

 private:
  __device__ __forceinline__ const uint32_t* Pair(const void* page, int r, int j) const {
    return reinterpret_cast<const uint32_t*>(static_cast<const T*>(page) + origin_ +
                                             int64_t{2 * r * p_.extent.width} * p_.channels +
                                             8 * j);
  }

  __device__ __forceinline__ SharedMatrix Half(uint32_t stage, int half) const {
    return SharedMatrix::At(stage + (first_row_ + half * kHalfRows) * kKeyRowBytes,
                            Swizzle::k128Bytes, 8 * kKeyBytes);
  }

  __device__ __forceinline__ float& score(int row, int r, int i) {
    return scores_[8 * row + i / 2 * 4 + 2 * r + i % 2];
  }

  __device__ __forceinline__ void MaskRows(int half) {
#pragma unroll
    for (int i = 0; i < kHalfRows * 2 * 4; ++i) {
      const int row = half * kHalfRows + i / 8, r = i / 4 % 2;
      // The rows in the middle are in every box of the brick.
      if (!kLow && row >= kBrick - 1 && row < kBoxSide) continue;
      if (static_cast<unsigned>(row - box_top_[r]) >= p_.box.height)
        score(i / 8, r, i % 4) = -INFINITY;
    }
  }

  __device__ __forceinline__ void RaiseHighest() {
    float top[2] = {highest_[0], highest_[1]};
#pragma unroll
    for (int i = 0; i < 2 * 4; ++i) {
      float of_column = score(0, i / 4, i % 4);
#pragma unroll
      for (int row = 1; row < kHalfRows; ++row)
        of_column = fmaxf(of_column, score(row, i / 4, i % 4));
      top[i / 4] = fmaxf(top[i / 4], of_column + column_mask_[i % 4]);
    }
    // A weight may pass 1 by this much before the sums are scaled down, which makes that rare.
    constexpr float kSlack = 4;
    if (!__any_sync(~0U, top[0] > highest_[0] + kSlack || top[1] > highest_[1] + kSlack)) return;
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      top[r] = AcrossRow(top[r], [](float a, float b) { return fmaxf(a, b); });
      const float shrink = Exp2((highest_[r] - top[r]) * kLog2E);
      highest_[r] = top[r];
      total_[r] *= shrink;
#pragma unroll
      for (int i = 0; i < kNeighborhoodHead / 4; ++i) out_[i / 2 * 4 + 2 * r + i % 2] *= shrink;
    }
  }

  const NeighborhoodParams& p_;
  const int frame_;
  int first_row_;  // Of the brick's keys, within a stage.
  int rows_;       // From the first query to the frame's end, or none if it does not exist.
  int64_t origin_;
  int box_top_[2];  // Among the brick's keys.
  float column_mask_[4];
  uint32_t queries_[kNeighborhoodHead / 16][4];
  float scores_[8 * kHalfRows] = {};
  uint32_t weights_[kHalfRows][4] = {};
  float out_[kNeighborhoodHead / 2] = {};
  float highest_[2] = {-INFINITY, -INFINITY};
  float total_[2] = {};  // Of this lane's columns alone.
};

// The products for one half's scores run together with those for the previous half's values.
template <typename T, bool kLow>
__device__ __forceinline__ void Consume(const NeighborhoodParams& p, int warp) {
  Ring ring = KeyValueRing();
  for (unsigned number = blockIdx.x; number < p.tasks; number += gridDim.x) {
    const Task task(p, number);
    Queries<T, kLow> queries(p, task, warp);
    ring.Await();
    queries.Begin();
    queries.Score(ring.data(), 0);
    queries.Finish();
    const int last_tap = task.key_frames(p) - 1 - warp % 4;
#pragma unroll 1
    for (int tap = -(warp % 4);; ++tap) {
      const uint32_t keys = ring.data(), keys_used = ring.empty();
      ring.Advance();
      const uint32_t values = ring.data(), values_used = ring.empty();
      queries.Weigh(tap, 0);
      ring.Await();
      ring.Advance();
      queries.Begin();
      queries.Score(keys, 1);
      queries.AddValues(values, 0);
      queries.Finish();
      Ring::Release(keys_used);

      queries.Weigh(tap, 1);
      if (tap == last_tap) {
        queries.Begin();
        queries.AddValues(values, 1);
        queries.Finish();
        Ring::Release(values_used);
        break;
      }
      ring.Await();
      queries.Begin();
      queries.Score(ring.data(), 0);
      queries.AddValues(values, 1);
      queries.Finish();
      Ring::Release(values_used);
    }
    queries.Store();
  }
}

// `kLow` if the frame is lower than a box.
template <typename T, bool kLow>
__global__ void __launch_bounds__(kThreads, 1)
    Attend(const __grid_constant__ NeighborhoodParams p) {
  const int warp = WarpIndex();
  if (threadIdx.x == 0) KeyValueRing().Init(1, kConsumerWarps);
  PublishBarriers();
  WaitForPreviousKernel();
  if (warp < kConsumerWarps) {
    GrowRegisters<160>();
    Consume<T, kLow>(p, warp);
  } else {
    ShrinkRegisters<32>();
    if (threadIdx.x == kConsumerWarps * 32) Load(p);
  }
}

}  // namespace

cudaError_t LaunchNeighborhood(const NeighborhoodParams& params, DType dtype, int blocks,
                               cudaStream_t stream) {
  const bool low = params.box.height < kBoxSide;
  auto kernel = low ? Attend<__half, true> : Attend<__half, false>;
  if (dtype == DType::kBf16)
    kernel = low ? Attend<__nv_bfloat16, true> : Attend<__nv_bfloat16, false>;
  return LaunchEarly(kernel, blocks, kThreads, kSharedBytes, stream, params);
}

}  // namespace vaestream::sm90
