// Everything between two convolutions in bands, in one pass; see BandArgs.
//
// A block walks down one column, a band at a time, and each thread has a few channels of every
// frame. Only a band's first point needs the row above it, and only its last the row below. So a
// thread carries one row on to the next band, and finishes the last point there. Nothing is read
// twice, and a thread writes only where it has read, which lets the pass work in place.
//
// A band is too much arithmetic for other warps to hide its loads. So each warp copies the next
// band to shared memory while it works on this one.
//
// Whole columns of tiles would be too few to keep the card busy to the end. So those are cut into
// segments, the shortest last, each of which is walked as if zeros lay above and below it. A second
// kernel then adds what each side of a seam lacks from the other.
#ifndef VAESTREAM_KERNELS_SETS_CUDA_MIX_BANDS_CUH_
#define VAESTREAM_KERNELS_SETS_CUDA_MIX_BANDS_CUH_

#include <cuda_pipeline.h>

#include <algorithm>
#include <bit>

#include "kernels/sets/band_args.h"
#include "kernels/sets/cuda/elements.cuh"

namespace vaestream::cuda {

// A thread's channels of one pixel. Pages are indexed in these units, and in 32 bits, which halves
// the instructions that addresses take.
template <int kChannels>
struct alignas(2 * kChannels) Halves {
  uint32_t pairs[kChannels / 2];

  template <typename Value>
  static __device__ __forceinline__ void Store(void* page, uint32_t index, Value value) {
    Halves halves;
#pragma unroll
    for (int c = 0; c < kChannels; c += 2)
      halves.pairs[c / 2] = PackPair<__half>(value(c), value(c + 1));
    static_cast<Halves*>(page)[index] = halves;
  }

  __device__ __forceinline__ float operator[](int c) const {
    const float2 pair = UnpackPair<__half>(pairs[c / 2]);
    return c % 2 == 0 ? pair.x : pair.y;
  }
};

// Sums each of `values` over the block, and returns sum number `threadIdx.x % kCount`. Each
// exchange within a warp halves the values that a lane has. `shared` has kCount floats for each
// warp.
template <int kCount>
__device__ __forceinline__ float SumOverBlock(float (&values)[kCount], float* shared) {
  const unsigned lane = threadIdx.x % 32;
#pragma unroll
  for (int half = kCount / 2; half > 0; half /= 2) {
    const bool upper = (lane & half) != 0;
#pragma unroll
    for (int i = 0; i < kCount / 2; ++i) {
      if (i >= half) break;
      const float given = upper ? values[i] : values[i + half];
      values[i] = (upper ? values[i + half] : values[i]) + __shfl_xor_sync(~0U, given, half);
    }
  }
#pragma unroll
  for (int other = kCount; other < 32; other *= 2)
    values[0] += __shfl_xor_sync(~0U, values[0], other);
  if (lane < kCount) shared[threadIdx.x / 32 * kCount + lane] = values[0];
  __syncthreads();
  float total = 0;
  for (unsigned i = lane % kCount; i < blockDim.x / 32 * kCount; i += kCount) total += shared[i];
  return total;
}

// The sizes that go with a form.
template <int kFramesOfBand, int kRowsOfBand>
struct Band {
  static constexpr int kFrames = kFramesOfBand;
  static constexpr int kRows = kRowsOfBand;
  static constexpr int kPlanes = kRows + 2;
  static constexpr int kPages = kFrames == 1 ? 1 : kFrames + 2;
  static constexpr int kChannels = kFrames == 1 ? 4 : 2;  // Of a thread.
  // Enough for every channel of a norm. A wider layer has several blocks to a column.
  static constexpr int kMostThreads = 1024 / kChannels;
  static constexpr int kPixels = std::bit_ceil<unsigned>(kFrames * kRows);  // With padding.
  using Values = Halves<kChannels>;
};

// The first band of each segment, and the end of the last. They depend on the frame's size alone,
// since a seam rounds differently.
struct Segments {
  static constexpr int kMost = 3;
  int count;
  int bands[kMost + 1];

  static Segments Of(const BandArgs& args) {
    const int bands = CeilDiv(args.extent.height, args.rows);
    // Seams cost more than they gain where columns are short, and all fit an H100 at once.
    const bool many = int64_t{args.extent.width} * args.channels > 1 << 17;
    if (args.frames == 1 || bands < (many ? 12 : 40)) return {1, {0, bands}};
    return {kMost, {0, bands / 2, bands * 13 / 16, bands}};
  }
};

// One warp's copy of what it reads of a band: lines of its channels, one for each pixel.
template <typename B>
class Staged {
  static constexpr int kFrames = B::kFrames;

 public:
  // Where each kind begins. Within it, lines go by page and then by row or plane.
  static constexpr int kKept = 0;
  static constexpr int kResidual = kFrames == 1 ? 0 : 2 * B::kRows;
  static constexpr int kIn = kResidual + kFrames * B::kRows;
  static constexpr int kLineBytes = 32 * sizeof(typename B::Values);

  static __host__ __device__ int Bytes(const BandArgs& args) {
    return (kIn + (args.from_bands ? B::kPages * B::kPlanes : kFrames * B::kRows)) * kLineBytes;
  }

  __device__ __forceinline__ Staged(const BandArgs& args, int first_channel) : args_(args) {
    extern __shared__ uint4 lines[];
    lines_ = reinterpret_cast<char*>(lines) + threadIdx.x / 32 * Bytes(args);
    channel_ = first_channel + static_cast<int>(threadIdx.x % kLanes) * 8;
  }

  // Starts to copy a band, once the warp has read the one before. What lies outside the frame or
  // past its channels becomes zeros.
  __device__ __forceinline__ void Fetch(const MixArgs::Pages& pages, int band) const {
    __syncwarp();
    const int width = args_.extent.width, vectors = args_.channels / 8;
    const int rows = min(B::kRows, args_.extent.height - band * B::kRows);
    const uint32_t in_frame = (band * B::kRows * width + blockIdx.x) * vectors + channel_ / 8;
    const uint32_t in_plane = (band * (width + 1) + blockIdx.x) * vectors + channel_ / 8;
    if (args_.from_bands) {
      Copy<B::kPages, B::kPlanes>(pages.in, kIn, B::kPlanes, in_plane, args_.in_plane / 8);
    } else {
      Copy<kFrames, B::kRows>(pages.in, kIn, rows, in_frame, width * vectors);
    }
    if (pages.residual[0] != nullptr) {
      Copy<kFrames, B::kRows>(pages.residual, kResidual, rows, in_frame, width * vectors);
    }
    if (kFrames > 1 && args_.to_bands)
      Copy<2, B::kRows>(pages.kept, kKept, rows, in_frame, width * vectors);
    __pipeline_commit();
  }

  static __device__ __forceinline__ void Wait() {
    __pipeline_wait_prior(0);
    __syncwarp();
  }

  __device__ __forceinline__ typename B::Values operator[](int line) const {
    return reinterpret_cast<const typename B::Values*>(lines_ +
                                                       line * kLineBytes)[threadIdx.x % 32];
  }

 private:
  static constexpr int kLanes = kLineBytes / 16;  // That copy one line.

  // `kLines` of each of `kCount` pages, of which `existing` are not zeros. Indices count vectors.
  template <int kCount, int kLines>
  __device__ __forceinline__ void Copy(const void* const* pages, int first_line, int existing,
                                       uint32_t first, uint32_t step) const {
#pragma unroll
    for (int round = 0; round < kLines; round += 32 / kLanes) {
      const int line = round + static_cast<int>(threadIdx.x % 32 / kLanes);
      if (line >= kLines) break;
      const bool exists = line < existing && channel_ < args_.channels;
      const uint32_t index = exists ? first + line * step : 0;
      const auto to = static_cast<uint32_t>(__cvta_generic_to_shared(
          lines_ + (first_line + round) * kLineBytes + threadIdx.x % 32 * 16));
#pragma unroll
      for (int page = 0; page < kCount; ++page) {
        asm volatile("cp.async.cg.shared.global.L2::256B [%0], [%1], 16, %2;" ::"r"(
                         to + page * kLines * kLineBytes),
                     "l"(static_cast<const uint4*>(pages[page]) + index), "r"(exists ? 16 : 0)
                     : "memory");
      }
    }
  }

  const BandArgs& args_;
  char* lines_;
  int channel_;  // The first of those that the lane copies.
};

template <typename B>
class Walker : B {
  using B::kFrames, B::kMostThreads, B::kPixels, B::kChannels, B::kPages, B::kPlanes, B::kRows;
  using Values = typename B::Values;
  using Lines = Staged<B>;

 public:
  __device__ __forceinline__ Walker(const BandArgs& args, const Segments& segments)
      : args_(args),
        top_(segments.bands[kFrames > 1 ? blockIdx.z : 0] * kRows),
        bottom_(min(segments.bands[kFrames > 1 ? blockIdx.z + 1 : 1] * kRows, args.extent.height)),
        pages_(args.job[blockIdx.y]),
        staged_(args, FirstChannel(threadIdx.x / 32 * 32)) {
    // A thread with no channels neither counts nor writes any.
    const int own = FirstChannel(threadIdx.x);
    const int channel = min(own, args.channels - kChannels);
    exists_ = own == channel;
    const uint32_t in_row = (blockIdx.x * args.channels + channel) / kChannels;
    in_frame_ = top_ * frame_row() + in_row;
    in_plane_ = top_ / kRows * plane_row() + in_row;
#pragma unroll
    for (int c = 0; c < kChannels; ++c) {
      bias_[c] = args.bias[channel + c];
      half_gamma_[c] = args.norm == NormMode::kNone ? 0 : args.gamma[channel + c] / 2;
    }
  }

  __device__ __forceinline__ void WriteZeros() {
    for (int y = top_; y < bottom_ && exists_; y += kRows, in_plane_ += plane_row()) {
      for (int i = 0; i < kPages * kPlanes; ++i) {
        StorePoint(i % kPages, i / kPages, 0, [](int /*c*/) { return 0.0F; });
      }
    }
  }

  // `shared` has two areas for SumOverBlock, which bands use in turn.
  __device__ __forceinline__ void Run(float (&shared)[2][kMostThreads / 32 * kPixels]) {
    staged_.Fetch(pages_, top_ / kRows);
#pragma unroll 1
    for (int y = top_; y < bottom_; y += kRows) {
      rows_ = exists_ ? min(kRows, bottom_ - y) : 0;
      Lines::Wait();
      Sum();
      Values kept[kRows][2] = {};
#pragma unroll
      for (int i = 0; i < 2 * kRows; ++i) {
        if (kFrames > 1 && args_.to_bands) kept[i % kRows][i / kRows] = staged_[Lines::kKept + i];
      }
      if (y + kRows < bottom_) staged_.Fetch(pages_, y / kRows + 1);
      if (pages_.raw[0] != nullptr) StoreFrames(pages_.raw, 0, kFrames);
      if (args_.norm != NormMode::kNone) Normalize(shared[y / kRows % 2]);
      if (args_.to_bands) {
        if (kFrames > 1) StoreFrames(pages_.kept, kFrames - 2, 2);
        if (exists_) StorePoints(kept, y);
      } else if (args_.norm != NormMode::kNone) {
        StoreFrames(pages_.normed, 0, kFrames);
      }
      in_frame_ += kRows * frame_row();
      in_plane_ += plane_row();
    }
    if (!args_.to_bands || !exists_) return;
#pragma unroll
    for (int j = 0; j < kPages; ++j) {
      StorePoint(j, kPlanes - 1, -1, [&](int c) { return last_point_[j][c]; });
    }
  }

 private:
  static __device__ int FirstChannel(unsigned thread) {
    return static_cast<int>(((kFrames > 1 ? 0 : blockIdx.z) * kMostThreads + thread) * kChannels);
  }

  static __device__ uint32_t Units(uint64_t elements) { return elements / kChannels; }
  __device__ uint32_t frame_row() const { return args_.extent.width * Units(args_.channels); }
  __device__ uint32_t plane_row() const { return frame_row() + Units(args_.channels); }

  __device__ __forceinline__ void StoreFrames(void* const* pages, int first, int count) const {
#pragma unroll
    for (int i = 0; i < kRows * count; ++i) {
      const int row = i / count, t = i % count;
      if (row >= rows_) continue;
      Values::Store(pages[t], in_frame_ + row * frame_row(),
                    [&](int c) { return frames_[c][first + t][row]; });
    }
  }

  template <typename Value>
  __device__ __forceinline__ void StorePoint(int page, int plane, int band, Value value) const {
    Values::Store(pages_.normed[page],
                  in_plane_ + band * plane_row() + plane * Units(args_.normed_plane), value);
  }

  // Leaves the sums in `frames_`.
  __device__ __forceinline__ void Sum() {
    if (args_.from_bands) {
      FromBands();
    } else {
      ForEachValue([&](float& value, int c, int t, int row) {
        value = staged_[Lines::kIn + t * kRows + row][c];
      });
    }
    ForEachValue([&](float& value, int c, int /*t*/, int /*row*/) { value += bias_[c]; });
    if (pages_.residual[0] != nullptr) {
      ForEachValue([&](float& value, int c, int t, int row) {
        value += staged_[Lines::kResidual + t * kRows + row][c];
      });
    }
    if (rows_ == kRows) return;
    ForEachValue(
        [&](float& value, int /*c*/, int /*t*/, int row) { value = row < rows_ ? value : 0; });
  }

  __device__ __forceinline__ void FromBands() {
    Values in[kPlanes][kPages];
#pragma unroll
    for (int i = 0; i < kPlanes * kPages; ++i)
      in[i % kPlanes][i / kPlanes] = staged_[Lines::kIn + i];
#pragma unroll
    for (int c = 0; c < kChannels; ++c) {
      float by_frame[kFrames][kPlanes];
#pragma unroll
      for (int plane = 0; plane < kPlanes; ++plane) {
        float points[kPages], values[kFrames] = {in[plane][0][c]};
#pragma unroll
        for (int j = 0; j < kPages; ++j) points[j] = in[plane][j][c];
        if constexpr (kFrames > 1) args_.along_time.FromPoints(points, values);
#pragma unroll
        for (int t = 0; t < kFrames; ++t) by_frame[t][plane] = values[t];
      }
#pragma unroll
      for (int t = 0; t < kFrames; ++t) args_.along_rows.FromPoints(by_frame[t], frames_[c][t]);
    }
  }

  __device__ __forceinline__ void Normalize(float* shared) {
    float squares[kPixels] = {};
    ForEachValue([&](float value, int /*c*/, int t, int row) {
      squares[t * kRows + row] = fmaf(value, value, squares[t * kRows + row]);
    });
    const float inverse = InverseLength(SumOverBlock(squares, shared) + args_.epsilon);
#pragma unroll
    for (int i = 0; i < kFrames * kRows; ++i) squares[i] = __shfl_sync(~0U, inverse, i);
    ForEachValue([&](float& value, int c, int t, int row) {
      value = Activate(value * squares[t * kRows + row] * half_gamma_[c], args_.norm);
    });
  }

  // Of the band that begins at row `y`, all but the last point; and that of the band above.
  __device__ __forceinline__ void StorePoints(const Values (&kept)[kRows][2], int y) {
    // With the row above, and with zeros for the row below.
    float by_page[kPages][kChannels][kPlanes] = {};
#pragma unroll
    for (int i = 0; i < kChannels * kRows; ++i) {
      const int c = i / kRows, row = i % kRows;
      float values[kFrames + 2] = {kept[row][0][c], kept[row][1][c]};
      float points[kFrames + 2] = {frames_[c][0][row]};
#pragma unroll
      for (int t = 0; t < kFrames; ++t) values[t + 2] = frames_[c][t][row];
      if constexpr (kFrames > 1) args_.along_time.ToPoints(values, points);
#pragma unroll
      for (int j = 0; j < kPages; ++j) by_page[j][c][row + 1] = points[j];
    }
    const float from_below = args_.along_rows.input[kPlanes - 1][kPlanes - 1];
#pragma unroll
    for (int j = 0; j < kPages; ++j) {
      if (y > top_) {
        StorePoint(j, kPlanes - 1, -1,
                   [&](int c) { return fmaf(from_below, by_page[j][c][1], last_point_[j][c]); });
      }
      float points[kChannels][kPlanes];
#pragma unroll
      for (int c = 0; c < kChannels; ++c) {
        by_page[j][c][0] = last_row_[j][c];
        args_.along_rows.ToPoints(by_page[j][c], points[c]);
        last_row_[j][c] = by_page[j][c][kRows];
        last_point_[j][c] = points[c][kPlanes - 1];
      }
#pragma unroll
      for (int plane = 0; plane < kPlanes - 1; ++plane) {
        StorePoint(j, plane, 0, [&](int c) { return points[c][plane]; });
      }
    }
  }

  template <typename Visit>
  __device__ __forceinline__ void ForEachValue(Visit visit) {
#pragma unroll
    for (int i = 0; i < kChannels * kFrames * kRows; ++i) {
      const int c = i % kChannels, t = i / kChannels % kFrames, row = i / kChannels / kFrames;
      visit(frames_[c][t][row], c, t, row);
    }
  }

  const BandArgs& args_;
  const int top_;  // The rows of the segment.
  const int bottom_;
  const MixArgs::Pages& pages_;
  const Lines staged_;
  bool exists_;
  // Where the thread's channels of the band are.
  uint32_t in_frame_;
  uint32_t in_plane_;
  int rows_ = 0;  // Those of the band that are in the frame.
  float bias_[kChannels];
  float half_gamma_[kChannels];
  float frames_[kChannels][kFrames][kRows];
  // Of the band above, by page.
  float last_row_[kPages][kChannels] = {};
  float last_point_[kPages][kChannels] = {};
};

// Grid: (columns, jobs, segments), or for single frames (columns, jobs, blocks of channels).
template <typename B>
__global__ void __launch_bounds__(B::kMostThreads, B::kFrames == 1 ? 3 : 1)
    MixBands(const __grid_constant__ BandArgs args, const __grid_constant__ Segments segments) {
  __shared__ float shared[2][B::kMostThreads / 32 * B::kPixels];
  Walker<B> column(args, segments);
  if (blockIdx.x == args.extent.width) return column.WriteZeros();
  column.Run(shared);
}

inline constexpr int kSeamThreads = 128;

// The band above a seam lacks the row below in its last point, and the band below lacks the row
// above in its first. Each of those rows follows from the inner points of its own band. Grid:
// (stretches of a row, pages of each job, seams).
template <int kRows>
__global__ void __launch_bounds__(kSeamThreads)
    JoinSeams(const __grid_constant__ BandArgs args, const __grid_constant__ Segments segments) {
  constexpr int kLast = kRows + 1;
  using Points = Vector<__half>;
  const int64_t row = int64_t{args.extent.width + 1} * args.channels;
  const int64_t element = (int64_t{blockIdx.x} * kSeamThreads + threadIdx.x) * 8;
  if (element >= row) return;
  const int pages = args.frames + 2;
  void* page = args.job[blockIdx.y / pages].normed[blockIdx.y % pages];
  const auto at = [&](int side, int plane) {
    return plane * args.normed_plane + (segments.bands[blockIdx.z + 1] - 1 + side) * row + element;
  };
  Points points[2][kRows +
                   1];  // Above, from its first inner point on; and below, from its first point.
#pragma unroll
  for (int j = 0; j <= kRows; ++j) {
    points[0][j] = Points::Load(page, at(0, j + 1));
    points[1][j] = Points::Load(page, at(1, j));
  }
  const Transform& transform = args.along_rows;
  float last[8], first[8];
#pragma unroll
  for (int c = 0; c < 8; ++c) {
    float above = 0, below = 0;
#pragma unroll
    for (int j = 0; j < kRows; ++j) {
      above += transform.inverse[kRows - 1][j] * points[0][j][c];
      below += transform.inverse[0][j] * points[1][j + 1][c];
    }
    last[c] = points[0][kRows][c] + transform.input[kLast][kLast] * below;
    first[c] = points[1][0][c] + transform.input[0][0] * above;
  }
  Points::Pack(last).Store(page, at(0, kLast));
  Points::Pack(first).Store(page, at(1, 0));
}

template <typename B>
cudaError_t LaunchWalkers(const BandArgs& args, cudaStream_t stream) {
  if (args.in_plane * B::kPlanes / B::kChannels > UINT32_MAX) return cudaErrorInvalidValue;
  const int in_column = args.channels / B::kChannels;
  const int threads = std::min(RoundUp(in_column, 32), B::kMostThreads);
  const int shared = threads / 32 * Staged<B>::Bytes(args);
  const cudaError_t error =
      cudaFuncSetAttribute(MixBands<B>, cudaFuncAttributeMaxDynamicSharedMemorySize, shared);
  if (error != cudaSuccess) return error;
  const Segments segments = Segments::Of(args);
  const dim3 grid(args.extent.width + (args.to_bands ? 1 : 0), args.jobs,
                  segments.count * CeilDiv(in_column, threads));
  MixBands<B><<<grid, threads, shared, stream>>>(args, segments);
  if (args.to_bands && segments.count > 1) {
    const dim3 seams(CeilDiv((args.extent.width + 1) * (args.channels / 8), kSeamThreads),
                     args.jobs * B::kPages, segments.count - 1);
    JoinSeams<B::kRows><<<seams, kSeamThreads, 0, stream>>>(args, segments);
  }
  return cudaGetLastError();
}

}  // namespace vaestream::cuda

#endif  // VAESTREAM_KERNELS_SETS_CUDA_MIX_BANDS_CUH_
