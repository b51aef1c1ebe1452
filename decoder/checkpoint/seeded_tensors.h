#ifndef VAESTREAM_DECODER_CHECKPOINT_SEEDED_TENSORS_H_
#define VAESTREAM_DECODER_CHECKPOINT_SEEDED_TENSORS_H_

#include <cmath>
#include <cstdint>
#include <functional>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include "decoder/checkpoint/checkpoint.h"
#include "kernels/selfcheck/seeded.h"

namespace vaestream {

// A model of shapes alone cannot run, but its graph tells what running would cost.
enum class Fill : uint8_t { kSeeded, kShapesOnly };

// Makes a checkpoint for benchmarks and tests. Each tensor's seed is its place in the order of the
// calls, so that order decides the digest.
class SeededTensors {
 public:
  explicit SeededTensors(Fill fill = Fill::kSeeded) : fill_(fill) {}

  // The weights keep the input's variance, times `gain` squared. Realistic values matter even to
  // a benchmark, since a GPU at its power limit runs faster on zeros.
  void Conv(const std::string& name, std::vector<int64_t> shape, float gain = 1) {
    Add(name + ".bias", {shape[0]}, 0.1F, 0);
    Weight(name + ".weight", std::move(shape), gain);
  }

  // The same without a bias.
  void Weight(const std::string& name, std::vector<int64_t> shape, float gain = 1) {
    const int64_t inputs = Count(shape) / shape[0];
    Add(name, std::move(shape), gain * std::sqrt(3.0F / inputs), 0);
  }

  // A norm's scale.
  void Scale(const std::string& name, std::vector<int64_t> shape) {
    Add(name, std::move(shape), 0.5F, 1);
  }

  Checkpoint Finish(std::string_view family, LatentStatistics statistics) && {
    checkpoint_.family = family;
    checkpoint_.statistics = std::move(statistics);
    return std::move(checkpoint_);
  }

 private:
  static int64_t Count(const std::vector<int64_t>& shape) {
    return std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
  }

  void Add(const std::string& name, std::vector<int64_t> shape, float radius, float center) {
    const int64_t count = fill_ == Fill::kSeeded ? Count(shape) : 0;
    auto values = SeededValues(checkpoint_.tensors.size(), count, radius, center);
    checkpoint_.tensors[name] = {std::move(shape), std::move(values)};
  }

  const Fill fill_;
  Checkpoint checkpoint_;
};

}  // namespace vaestream

#endif  // VAESTREAM_DECODER_CHECKPOINT_SEEDED_TENSORS_H_
