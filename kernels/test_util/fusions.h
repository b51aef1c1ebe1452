// Short ways to write the fusions that tests run.
#ifndef VAESTREAM_KERNELS_TEST_UTIL_FUSIONS_H_
#define VAESTREAM_KERNELS_TEST_UTIL_FUSIONS_H_

#include <utility>

#include "kernels/sets/fused.h"

namespace vaestream {

// Builds a Fused in which each operator reads the one before, and the last is stored.
class Chain {
 public:
  explicit Chain(int channels) : fused_{{{.op = Input{channels}}}} {}

  Chain Then(const Op& op) const {
    Chain next = *this;
    std::vector<Fused::Part>& parts = next.fused_.parts;
    std::vector<int> inputs = {static_cast<int>(parts.size()) - 1};
    if (Is<Add>(op)) {
      inputs.push_back(static_cast<int>(parts.size()));
      parts.push_back({.op = Input{shape().channels, shape().scale}});
    }
    if (const auto* attention = std::get_if<NeighborhoodAttention>(&op)) {
      inputs.push_back(static_cast<int>(parts.size()));
      parts.push_back({.op = Input{attention->channels}});
    }
    parts.push_back({op, std::move(inputs)});
    return next;
  }

  // Attends, with the result so far as the queries, to keys and values from outside.
  Chain AsQueries(int head_size, Window window) const {
    const int queries = last(), channels = shape().channels;
    return Append(Input{2 * channels}, {})
        .Append(NeighborhoodAttention{channels, head_size, window}, {queries + 1, queries});
  }

  // Adds a gated MLP of the result so far to that result.
  Chain PlusMlp(int hidden) const {
    const Chain mlp =
        Then(Norm{1e-4F}).Convolve(2 * hidden).Then(SwiGlu{}).Convolve(shape().channels);
    return mlp.Append(Add{}, {mlp.last(), last()});
  }

  // Adds a linear layer of a value from outside.
  Chain PlusContext() const {
    const Chain context = Append(Input{shape().channels}, {}).Convolve(shape().channels);
    return context.Append(Add{}, {context.last(), last()});
  }

  Chain Convolve(int out, Window window = {}) const {
    return Then(Conv{shape().channels, out, window});
  }
  Chain Upsample(int factor) const { return Then(Shuffle::Nearest(shape().channels, factor)); }
  Chain NormSilu(float epsilon = 0) const { return Then(Norm{epsilon}).Then(Silu{}); }

  // Also stores the result so far.
  Chain Raw() const {
    Chain next = *this;
    next.fused_.parts.back().stored = true;
    return next;
  }

  Fused WithForms(Form in, Form out) const {
    Fused fused = *this;
    fused.parts.front().form = in;
    fused.parts.back().form = out;
    return fused;
  }

  operator Fused() const { return Raw().fused_; }  // NOLINT(google-explicit-constructor)

 private:
  int last() const { return static_cast<int>(fused_.parts.size()) - 1; }

  Chain Append(const Op& op, std::vector<int> inputs) const {
    Chain next = *this;
    next.fused_.parts.push_back({op, std::move(inputs)});
    return next;
  }

  ValueShape shape() const { return fused_.shapes().back(); }

  Fused fused_;
};

inline constexpr Window kCausal3x3x3 = {.past = 2, .halo = 1};

}  // namespace vaestream

#endif  // VAESTREAM_KERNELS_TEST_UTIL_FUSIONS_H_
