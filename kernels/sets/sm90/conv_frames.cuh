// The output of a convolution that makes frames. The consumers only drop their sums into shared
// memory. Finisher warps then add the residual, take the norm and write the pages, while the
// tensor cores are already on the next task.
#ifndef VAESTREAM_KERNELS_SETS_SM90_CONV_FRAMES_CUH_
#define VAESTREAM_KERNELS_SETS_SM90_CONV_FRAMES_CUH_

#include "kernels/sets/cuda/elements.cuh"
#include "kernels/sets/sm90/conv_strip.cuh"
#include "kernels/sets/sm90/ring.cuh"

namespace vaestream::sm90 {

inline constexpr int kFinishers = 3;

// The staging area is [consumer, row, subtile, group, pixel, quarter] vectors. A group is 32
// filters, of which a consumer's lane holds 8 adjacent channels; so each store of a warp is
// contiguous.
template <int kFilters, int kSubtiles>
struct Staging {
  static constexpr int kGroups = kFilters / 32;
  static constexpr int kPixelBytes = 64;
  static constexpr int kGroupBytes = kSubtile * kPixelBytes;
  static constexpr int kSubtileRowBytes = kGroups * kGroupBytes;
  static constexpr int kStripBytes = kSubtile * kSubtiles * kSubtileRowBytes;
};

// One finisher warp's work on one strip. It has few registers, so it takes a few pixels at a time,
// with two or three vectors in each lane.
template <typename T, int kFilters, int kSubtiles>
class Finisher {
  using Layout = Staging<kFilters, kSubtiles>;
  using Vector = cuda::Vector<T>;
  static constexpr int kHeld = kFilters % 3 == 0 ? 3 : 2;
  static constexpr int kLanes = kFilters / 8 / kHeld;  // For each pixel.
  static constexpr int kChannelStep = kLanes * 8;
  static constexpr int kPixels = 32 / kLanes;  // In one round.
  static constexpr unsigned kRoundsInRow = kSubtiles * kSubtile / kPixels;

 public:
  __device__ __forceinline__ Finisher(const ConvParams& p, const Strip& strip)
      : p_(p),
        pages_(strip.outputs(p)),
        rounds_(min(kSubtile, p.extent.height - strip.y) * static_cast<int>(kRoundsInRow)) {
    const int x = strip.x + LanePixel();
    const int channel = strip.first_filter + LaneVector() * 8;
    const int pixel =
        ((strip.y * p.upsample + strip.phase_y(p)) * p.extent.width + x) * p.upsample +
        strip.phase_x(p);
    origin_ = int64_t{pixel} * p.out_channels + channel;
    columns_ = p.extent.width - x;
    channels_ = p.out_channels - channel;
  }

  __device__ __forceinline__ void Run(uint32_t staged, int warp, int warps) const {
    staged += LanePixel() * Layout::kPixelBytes + LaneVector() / 4 * Layout::kGroupBytes +
              LaneVector() % 4 * 16;
#pragma unroll 1
    for (int round = warp; round < rounds_; round += warps) {
      const unsigned pixel = round * kPixels;
      const uint32_t from = staged + pixel / kSubtile * Layout::kSubtileRowBytes +
                            pixel % kSubtile * Layout::kPixelBytes;
      Vector sums[kHeld];
#pragma unroll
      for (int i = 0; i < kHeld; ++i)
        sums[i] = {LoadShared(from + i * kLanes / 4 * Layout::kGroupBytes)};
      if (pages_.residual != nullptr) AddResidual(round, round + 2 * warps, sums);
      // Stores come last, since loads and shuffles would queue behind them.
      Vector normed[kHeld] = {};
      if (pages_.normed != nullptr) Normalize(sums, normed);
      ForEachVector(pages_.raw, round, [&](int i, T* at) { sums[i].Store(at, 0); });
      ForEachVector(pages_.normed, round, [&](int i, T* at) { normed[i].Store(at, 0); });
    }
  }

 private:
  static __device__ int LanePixel() { return threadIdx.x % 32 / kLanes; }
  static __device__ int LaneVector() { return threadIdx.x % kLanes; }

  // Visits those of the lane's vectors of one round that exist in `page`.
  template <typename Element, typename Visit>
  __device__ __forceinline__ void ForEachVector(Element* page, unsigned round, Visit visit) const {
    const int x = round % kRoundsInRow * kPixels;
    const int y = round / kRoundsInRow;
    const int offset = (y * p_.upsample * p_.extent.width + x) * p_.upsample * p_.out_channels;
    auto* first = static_cast<std::conditional_t<std::is_const_v<Element>, const T, T>*>(page) +
                  origin_ + offset;
    const int channels = page != nullptr && x < columns_ ? channels_ : 0;
#pragma unroll
    for (int i = 0; i < kHeld; ++i) {
      if (i * kChannelStep < channels) visit(i, first + i * kChannelStep);
    }
  }

  __device__ __forceinline__ void AddResidual(int round, int later_round,
                                              Vector (&sums)[kHeld]) const {
    Vector residual[kHeld] = {};
    ForEachVector(pages_.residual, round,
                  [&](int i, const T* at) { residual[i] = Vector::Load(at, 0); });
    if (later_round < rounds_) {
      ForEachVector(pages_.residual, later_round, [](int /*i*/, const T* at) { PrefetchToL2(at); });
    }
#pragma unroll
    for (int i = 0; i < kHeld; ++i) sums[i] += residual[i];
  }

  __device__ __forceinline__ void Normalize(const Vector (&sums)[kHeld],
                                            Vector (&normed)[kHeld]) const {
    float squares = 0;
#pragma unroll
    for (const Vector& sum : sums) squares += sum.SumOfSquares();
    const float scale = cuda::InverseLength(cuda::SumAcrossLanes(squares, kLanes) + p_.epsilon) / 2;
#pragma unroll
    for (int i = 0; i < kHeld; ++i) {
      float values[8];
      cuda::LoadFloats(p_.gamma + LaneVector() * 8 + i * kChannelStep, values);
#pragma unroll
      for (int c = 0; c < 8; ++c) {
        values[c] = cuda::Activate(sums[i][c] * scale * values[c], p_.norm);
      }
      normed[i] = Vector::Pack(values);
    }
  }

  const ConvParams& p_;
  const OutputPages& pages_;
  const int rounds_;
  // Of the lane's first vector: where it is in a page, and how far from the frame's and the pixel's
  // end.
  int64_t origin_;
  int columns_;
  int channels_;
};

template <typename T, typename In, int kFilters, int kSubtiles>
class FrameOutput {
 public:
  static constexpr Tile kTile = {kFilters, kSubtiles};
  static constexpr bool kInteger = std::is_integral_v<In>;
  using Operand = In;
  using Sum = std::conditional_t<kInteger, int32_t, float>;
  using Sums = Sum[kSubtiles][kFilters / 2];

  // Consumer: the sums start as the bias.
  static __device__ __forceinline__ void Begin(const ConvParams& p, const Strip& strip,
                                               Sums& sums) {
    const float* bias = static_cast<const float*>(p.bias) + strip.variant * p.padded_filters +
                        strip.first_filter + Quarter() * 8;
#pragma unroll
    for (int group = 0; group < kGroups; ++group) {
      float bits[8];
      cuda::LoadFloats(bias + group * 32, bits);
#pragma unroll
      for (int i = 0; i < 2 * kSubtiles * 8; ++i) {
        At(sums, i / 16, i / 8 % 2, group, i % 8) = __builtin_bit_cast(Sum, bits[i % 8]);
      }
    }
  }

  // Consumer: hands the sums over.
  static __device__ __forceinline__ void End(const ConvParams& p, unsigned task, const Strip& strip,
                                             Sums& sums, Ring& staging) {
    const uint32_t to = staging.data() +
                        threadIdx.x / 32 * 2 * kSubtiles * Layout::kSubtileRowBytes +
                        threadIdx.x % 32 * 16;
    float scales[8] = {1, 1, 1, 1, 1, 1, 1, 1};
#pragma unroll
    for (int i = 0; i < 2 * kSubtiles * kGroups; ++i) {
      const int group = i / (2 * kSubtiles);
      const int place = i % (2 * kSubtiles);  // Row, then subtile.
      if (kInteger && place == 0) {
        cuda::LoadFloats(p.scale + strip.first_filter + group * 32 + Quarter() * 8, scales);
      }
      // Only the first of these waits. The others end a basic block: given one, the assembler packs
      // every sum before it stores any, and spills them.
      if (i == 0 || i == 2 || i == 6 || i == 14) staging.Claim();
      float values[8];
#pragma unroll
      for (int c = 0; c < 8; ++c) {
        values[c] = static_cast<float>(At(sums, place % kSubtiles, place / kSubtiles, group, c)) *
                    scales[c];
      }
      StoreShared(to + (place * kGroups + group) * Layout::kGroupBytes,
                  cuda::Vector<T>::Pack(values).bits);
    }
    staging.Publish();
    if (Helped(p, task)) FinishTask(p, task, staging, WarpIndex(), kConsumerWarps + kFinishers);
    staging.Advance();
  }

  // Finisher: takes its share of each of the block's tasks.
  static __device__ __forceinline__ void Finish(const ConvParams& p, Ring staging, int finisher) {
    for (unsigned task = blockIdx.x; task < p.tasks; task += gridDim.x) {
      const int helpers = Helped(p, task) ? kConsumerWarps : 0;
      FinishTask(p, task, staging, helpers + finisher, helpers + kFinishers);
      Arrive(staging.empty());
      staging.Advance();
    }
  }

 private:
  using Layout = Staging<kFilters, kSubtiles>;
  static constexpr int kGroups = Layout::kGroups;

  // After a block's last task the consumers have nothing else to do, so they help to finish it.
  static __device__ bool Helped(const ConvParams& p, unsigned task) {
    return task + gridDim.x >= p.tasks;
  }

  static __device__ __forceinline__ void FinishTask(const ConvParams& p, unsigned task,
                                                    const Ring& staging, int warp, int warps) {
    staging.Await();
#pragma unroll 1
    for (int consumer = 0; consumer < kConsumers; ++consumer) {
      const Strip strip(p, kTile, task, consumer);
      // Alternating the order evens out the warps' shares.
      Finisher<T, kFilters, kSubtiles>(p, strip).Run(
          staging.data() + consumer * Layout::kStripBytes, consumer == 0 ? warp : warps - 1 - warp,
          warps);
    }
  }

  static __device__ __forceinline__ Sum& At(Sums& sums, int subtile, int row, int group, int i) {
    return sums[subtile][SumIndex(row, group, i)];
  }
};

}  // namespace vaestream::sm90

#endif  // VAESTREAM_KERNELS_SETS_SM90_CONV_FRAMES_CUH_
