// Neighbourhood attention. A patch of 2x4 queries lies across the lanes of a vector, so each value
// of a key is loaded once for all of them, and nothing is transposed but the queries. Keys come a
// row at a time, under a running softmax.
#include <algorithm>
#include <cmath>

#include "kernels/sets/cpu/transformer.h"

namespace vaestream::cpu {
namespace {

// The compiler keeps no vector in registers that is wider than the machine's, so these are AVX2's.
constexpr int kHeight = 2;
constexpr int kWidth = 4;
constexpr int kLanes = kHeight * kWidth;
constexpr int kColumns = kWidth + NeighborhoodArgs::kMostTaps - 1;
constexpr int kLargestHead = 2 * RopeArgs::kMostPairs;
constexpr float kLowest = -1e30F;
static_assert(kColumns % 2 == 0, "keys are scored in pairs");

using Floats = float __attribute__((vector_size(kLanes * sizeof(float))));
using Ints = int32_t __attribute__((vector_size(kLanes * sizeof(int32_t))));

// Replaces x, which is not positive, with e^x. The C library's exp takes one value at a time.
[[gnu::always_inline]] inline void Exponentiate(Floats& x) {
  const Ints vanishes = x < -80;
  x = vanishes ? 0 : x;
  const Ints twos = __builtin_convertvector(x * 1.44269504F - 0.5F, Ints);
  const Floats rest = x - __builtin_convertvector(twos, Floats) * 0.693147181F;
  Floats series = {};
#pragma GCC unroll 8
  for (const float factorial : {5040.0F, 720.0F, 120.0F, 24.0F, 6.0F, 2.0F, 1.0F, 1.0F}) {
    series = series * rest + 1 / factorial;
  }
  x = vanishes ? 0 : series * reinterpret_cast<Floats>((twos + 127) << 23);
}

// One row of keys, each with its value `to_value` further on.
struct Row {
  const float* first;
  int columns;
  int64_t to_value;
  int head_size;

  const float* key(int column) const {
    return first + 2 * to_value * std::min(column, columns - 1);
  }
};

[[gnu::always_inline]] inline void Score(const Row& row, const Floats* queries, Floats* scores) {
  for (int i = 0; i < row.columns; i += 2) {
    const float* keys[] = {row.key(i), row.key(i + 1)};
    Floats parts[8] = {};
    for (int c = 0; c < row.head_size; c += 4) {
#pragma GCC unroll 8
      for (int j = 0; j < 8; ++j) parts[j] += queries[c + j / 2] * keys[j % 2][c + j / 2];
    }
    scores[i] = (parts[0] + parts[2]) + (parts[4] + parts[6]);
    scores[i + 1] = (parts[1] + parts[3]) + (parts[5] + parts[7]);
  }
}

// sums = sums * kept + shares * values
[[gnu::always_inline]] inline void Accumulate(const Row& row, const Floats* shares,
                                              const Floats& kept, Floats* sums) {
  for (int c = 0; c < row.head_size; c += 8) {
    Floats parts[8];
#pragma GCC unroll 8
    for (int j = 0; j < 8; ++j) parts[j] = sums[c + j] * kept;
    const float* values = row.first + row.to_value + c;
    for (int i = 0; i < row.columns; ++i, values += 2 * row.to_value) {
#pragma GCC unroll 8
      for (int j = 0; j < 8; ++j) parts[j] += shares[i] * values[j];
    }
#pragma GCC unroll 8
    for (int j = 0; j < 8; ++j) sums[c + j] = parts[j];
  }
}

struct Patch {
  int frame = 0;
  int first_channel = 0;
  int top = 0;
  int left = 0;
};

[[gnu::target_clones("arch=x86-64-v3", "default")]]
void Attend(const NeighborhoodArgs& args, Patch patch) {
  const int height = args.extent.height, width = args.extent.width;
  Floats queries[kLargestHead], sums[kLargestHead] = {};
  Ints box_top = {}, box_left = {};
  int64_t offsets[kLanes];
  // Lanes past the edge repeat the last query, and write the same result.
  for (int lane = 0; lane < kLanes; ++lane) {
    const int y = std::min(patch.top + lane / kWidth, height - 1);
    const int x = std::min(patch.left + lane % kWidth, width - 1);
    box_top[lane] = BoxStart(y, args.box.height, height);
    box_left[lane] = BoxStart(x, args.box.width, width);
    offsets[lane] = (int64_t{y} * width + x) * args.channels + patch.first_channel;
    const float* query = static_cast<const float*>(args.queries[patch.frame]) + offsets[lane];
    for (int c = 0; c < args.head_size; ++c) queries[c][lane] = query[c];
  }
  const int left = box_left[0];
  const int columns = box_left[kLanes - 1] + args.box.width - left;
  Floats highest = Floats{} + kLowest, total = {};
  for (int t = 0; t < args.time_taps; ++t) {
    const float* keys = static_cast<const float*>(args.keys[patch.frame + t]) + patch.first_channel;
    for (int y = box_top[0]; y < box_top[kLanes - 1] + args.box.height; ++y) {
      const Row row = {keys + (int64_t{y} * width + left) * 2 * args.channels, columns,
                       args.channels, args.head_size};
      Floats scores[kColumns];
      Score(row, queries, scores);
      const Ints in_rows = (box_top <= y) & (y < box_top + args.box.height);
      Floats kept = highest;
      for (int i = 0; i < columns; ++i) {
        const Ints inside =
            in_rows & (box_left <= left + i) & (left + i < box_left + args.box.width);
        scores[i] = inside ? scores[i] : -INFINITY;
        highest = scores[i] > highest ? scores[i] : highest;
      }
      kept -= highest;
      Exponentiate(kept);
      total *= kept;
      for (int i = 0; i < columns; ++i) {
        scores[i] -= highest;
        Exponentiate(scores[i]);
        total += scores[i];
      }
      Accumulate(row, scores, kept, sums);
    }
  }
  for (int lane = 0; lane < kLanes; ++lane) {
    float* out = static_cast<float*>(args.out[patch.frame]) + offsets[lane];
    for (int c = 0; c < args.head_size; ++c) out[c] = sums[c][lane] / total[lane];
  }
}

}  // namespace

void RunNeighborhood(const NeighborhoodArgs& args) {
#pragma omp parallel for collapse(4) schedule(dynamic, 8)
  for (int first = 0; first < args.channels; first += args.head_size) {
    for (int top = 0; top < args.extent.height; top += kHeight) {
      for (int left = 0; left < args.extent.width; left += kWidth) {
        for (int frame = 0; frame < args.frames; ++frame) Attend(args, {frame, first, top, left});
      }
    }
  }
}

}  // namespace vaestream::cpu
