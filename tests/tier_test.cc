// The trained demo model against diffusers, on each set and in each form.
#include <cmath>

#include "absl/strings/str_format.h"
#include "tests/test_util/harness.h"

namespace vaestream {
namespace {

using TrainedModelTest = ServerTest;

TEST_P(TrainedModelTest, RecordedLatentsGiveTheFramesOfDiffusers) {
  Serve(Must(LoadModel("tests/demo/model")));
  EXPECT_EQ(decoder_->info().history_latents, GetParam().all_winograd ? 44 : 38);
  const Clip clip = Clip::FromNpy("tests/demo/latents.npy");
  ExpectMatches(Decode(clip, clip.Open(), {1, 3, 3}), clip.extent.Scaled(8),
                "tests/demo/frames.npy", /*step=*/5);
}

VAESTREAM_ON_ALL_TARGETS(TrainedModelTest);
VAESTREAM_ON_WINOGRAD_TARGETS(TrainedModelTest);
VAESTREAM_ON_INT8_TARGETS(TrainedModelTest);

class DriftTest : public ServerTest {
 protected:
  // The recorded latents but the first, over and over, cut down to `extent`.
  static Clip Looped(const Clip& clip, int latents, Extent extent) {
    Clip looped = {.latents = latents, .extent = extent};
    for (int i = 0; i < clip.channels() * latents; ++i) {
      const int t = i % latents == 0 ? 0 : 1 + (i % latents - 1) % (clip.latents - 1);
      const float* latent = &clip.values[(i / latents * clip.latents + t) * clip.extent.pixels()];
      for (int64_t y = 0; y < extent.height; ++y) {
        const float* row = latent + y * clip.extent.width;
        looped.values.insert(looped.values.end(), row, row + extent.width);
      }
    }
    return looped;
  }

  static double Psnr(const std::string& actual, const std::string& expected) {
    const std::vector<float> a = Floats(actual);
    const std::vector<float> b = Floats(expected);
    double squares = 0;
    for (size_t i = 0; i < a.size(); ++i) squares += (a[i] - b[i]) * (a[i] - b[i]);
    return 10 * std::log10(4 * static_cast<double>(a.size()) / squares);
  }
};

TEST_P(DriftTest, Int8IsAsCloseToFp32After500LatentsAsAtFirst) {
  const Clip recorded = Clip::FromNpy("tests/demo/latents.npy");
  const Clip clip = Looped(recorded, 504, on_gpu() ? Extent{12, 20} : Extent{2, 3});
  const std::vector<int> chunks(41, 12);
  Serve(Must(LoadModel("tests/demo/model")));
  ASSERT_EQ(decoder_->precision(), "int8");
  const Frames fast = Decode(clip, clip.Open(), chunks);
  server_.reset();
  decoder_ = Must(
      Decoder::Load("tests/demo/model", {on_gpu() ? SetId::kCuda : SetId::kCpu, DType::kFp32}));
  Restart();
  const Frames exact = Decode(clip, clip.Open(), chunks);

  ASSERT_EQ(fast.size(), exact.size());
  std::vector<double> psnr(fast.size());
  std::ranges::transform(fast, exact, psnr.begin(), Psnr);
  const double early = std::ranges::min(std::span(psnr).first(400));
  const double late = std::ranges::min(std::span(psnr).last(400));
  absl::PrintF("%s: worst of the first 100 latents %.1f dB, of the last %.1f dB\n",
               GetParam().name(), early, late);
  EXPECT_GE(std::ranges::min(psnr), 40);
  EXPECT_GE(late, early - 0.1);
}

VAESTREAM_ON_INT8_TARGETS(DriftTest);

}  // namespace
}  // namespace vaestream
