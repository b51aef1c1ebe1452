#include "decoder/families/ltx2/modulation.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <utility>

namespace vaestream::ltx2 {
namespace {

// Rows 0 and 1 scale and shift attention's input, and rows 3 and 4 the MLP's. The rest are unused.
constexpr int kRows = 7;
constexpr int kMlpRow = 3;

// Adds weight * x to `sums`. Nothing, if the weight has no values.
void AddProduct(std::span<const float> weight, std::span<const float> x, std::span<float> sums) {
  for (size_t i = 0; i < sums.size() && weight.size() == sums.size() * x.size(); ++i) {
    sums[i] +=
        static_cast<float>(std::inner_product(x.begin(), x.end(), &weight[i * x.size()], 0.0));
  }
}

std::vector<float> Linear(GraphBuilder& b, const std::string& name, int64_t out, int64_t in,
                          std::span<const float> x) {
  std::vector<float> sums = b.Take(name + ".bias", {out});
  AddProduct(b.Take(name + ".weight", {out, in}), x, sums);
  return sums;
}

std::vector<float> Silu(std::vector<float> values) {
  for (float& value : values) value /= 1 + std::exp(-value);
  return values;
}

// Cosines and then sines, at rates from 1 down to nearly 1/10000.
std::vector<float> Sinusoids(int timestep) {
  constexpr int kRates = 128;
  std::vector<float> values(size_t{2} * kRates);
  for (int i = 0; i < kRates; ++i) {
    const double angle = timestep * std::pow(1e4, -static_cast<double>(i) / kRates);
    values[i] = static_cast<float>(std::cos(angle));
    values[kRates + i] = static_cast<float>(std::sin(angle));
  }
  return values;
}

}  // namespace

Modulation::Modulation(GraphBuilder& b, int timestep, int width) : b_(b), width_(width) {
  const std::string name = "decoder.t_embedder.timestep_embedder.linear_";
  const int size = b.Width(name + "1", 0);
  std::vector<float> x = Sinusoids(timestep);
  x = Silu(Linear(b, name + "1", size, std::ssize(x), x));
  x = Silu(Linear(b, name + "2", size, size, x));
  shared_ = Linear(b, "decoder.shared_adaln.proj", int64_t{kRows} * width, size, x);
}

void Modulation::FoldInto(const std::string& block) const {
  std::vector<float> rows = b_.Take(block + ".scale_shift_table", {kRows, width_});
  if (rows.empty()) return;
  std::ranges::transform(rows, shared_, rows.begin(), std::plus());
  Fold(rows, block + ".norm1", {block + ".attn.to_q", block + ".attn.to_kv"});
  Fold(std::span(rows).subspan(size_t{kMlpRow} * width_), block + ".norm2",
       {block + ".mlp.w_gate_up"});
}

void Modulation::Fold(std::span<const float> rows, const std::string& norm,
                      const std::vector<std::string>& readers) const {
  std::vector<float> gamma = b_.Take(norm + ".weight", {width_});
  for (size_t c = 0; c < gamma.size(); ++c) gamma[c] *= 1 + rows[c];
  b_.Put(norm + ".weight", {{width_}, std::move(gamma)});
  for (const std::string& reader : readers) {
    const int out = b_.Width(reader, 0);
    Tensor weight = {{out, width_}, b_.Take(reader + ".weight", {out, width_})};
    Tensor bias = {{out}, b_.Take(reader + ".bias", {out})};
    AddProduct(weight.values, rows.subspan(width_, width_), bias.values);
    b_.Put(reader + ".weight", std::move(weight));
    b_.Put(reader + ".bias", std::move(bias));
  }
}

}  // namespace vaestream::ltx2
