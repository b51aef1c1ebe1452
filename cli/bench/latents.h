// The input and the clock of every measurement.
#ifndef VAESTREAM_CLI_BENCH_LATENTS_H_
#define VAESTREAM_CLI_BENCH_LATENTS_H_

#include <chrono>
#include <string_view>
#include <vector>

#include "decoder/runtime/decoder.h"
#include "kernels/selfcheck/seeded.h"
#include "vaestream/v1/decoder.pb.h"

namespace vaestream::bench {

inline double NowMs() {
  const auto now = std::chrono::steady_clock::now().time_since_epoch();
  return std::chrono::duration<double, std::milli>(now).count();
}

// A few normalized fp32 latents, which are used over and over.
class Latents {
 public:
  static constexpr int kCount = 7;

  Latents(const ModelInfo& model, Extent extent)
      : channels_(model.latent_channels),
        extent_(extent),
        values_(SeededValues(0, kCount * extent.pixels() * channels_, 1.73F)) {}

  Extent extent() const { return extent_; }
  std::string_view all() const {
    return {reinterpret_cast<const char*>(values_.data()), values_.size() * sizeof(float)};
  }
  // The `index`th chunk of `count` latents.
  std::string_view At(int index, int count = 1) const {
    const size_t bytes = all().size() / kCount;
    return all().substr(index % (kCount - count + 1) * bytes, count * bytes);
  }

  v1::Open Open() const {
    v1::Open open;
    open.set_channels(channels_);
    open.set_height(extent_.height);
    open.set_width(extent_.width);
    open.set_space(v1::LATENT_SPACE_NORMALIZED);
    return open;
  }

 private:
  int channels_;
  Extent extent_;
  std::vector<float> values_;
};

}  // namespace vaestream::bench

#endif  // VAESTREAM_CLI_BENCH_LATENTS_H_
