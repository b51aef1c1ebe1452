// Frames from a real socket against those that the reference code gave for the models in
// $VAESTREAM_CONFORMANCE.
#include <cstdlib>
#include <filesystem>
#include <optional>

#include "decoder/families/wan/statistics.h"
#include "formats/array_file.h"
#include "tests/test_util/harness.h"

namespace vaestream {
namespace {

class ConformanceTest : public ServerTest {
 protected:
  void SetUp() override {
    const char* setting = std::getenv("VAESTREAM_CONFORMANCE");
    if (setting == nullptr) GTEST_SKIP() << "VAESTREAM_CONFORMANCE is unset";
    folder_ = setting;
    bounds_ = {.fp32 = 1.2e-5, .fp16 = 65, .bf16 = 48};
    ServerTest::SetUp();
  }

  // No clip is square, so that swapping rows and columns cannot pass.
  void ExpectConforms(const std::filesystem::path& model, const std::string& latents, int stride) {
    Serve(Must(LoadModel(folder_ / model)));
    const Clip clip = Clip::FromNpy(folder_ / latents);
    ASSERT_NE(clip.extent.height, clip.extent.width);
    ExpectMatches(Decode(clip), clip.extent.Scaled(stride),
                  folder_ / (model.stem() += ".frames.npy"));
  }

  // The stored frames are float16, whose rounding is up to 2^-12.
  void ExpectLtx2Conforms(const std::filesystem::path& model, double fp16, double bf16,
                          std::optional<uint64_t> seed = {}) {
    const std::filesystem::path path = folder_ / "../ltx" / model;
    if (!std::filesystem::exists(path)) GTEST_SKIP() << path << " is absent";
    bounds_ = {.fp32 = 0x1p-12 + 1.5e-5, .fp16 = fp16, .bf16 = bf16};
    Serve(Must(LoadModel(path)));
    const std::string stem = path.parent_path() / path.stem();
    const Clip clip = Clip::FromNpy(stem + ".latents.npy");
    v1::Open open = clip.Open();
    open.set_seed(seed.value_or(0));
    ExpectMatches(Decode(clip, open), clip.extent.Scaled(32),
                  stem + (seed ? ".frames_every3.npy" : ".frames.npy"), seed ? 3 : 1);
  }

  std::filesystem::path folder_;
};

TEST_P(ConformanceTest, Wan21Diffusers) {
  ExpectConforms("wan21_diffusers", "wan21.latents.npy", 8);
}

TEST_P(ConformanceTest, Wan21Original) {
  ExpectConforms("wan21_original.pth", "wan21.latents.npy", 8);
}

TEST_P(ConformanceTest, Wan22Diffusers) {
  ExpectConforms("wan22_diffusers", "wan22.latents.npy", 16);
}

TEST_P(ConformanceTest, Wan22Original) {
  ExpectConforms("wan22_original.safetensors", "wan22.latents.npy", 16);
}

TEST_P(ConformanceTest, Ltx25ConvDiffusers) {
  ExpectLtx2Conforms("ltx25_conv_diffusers", 65.5, 48);
}

TEST_P(ConformanceTest, Ltx20ConvSingle) {
  ExpectLtx2Conforms("ltx20_conv_single.safetensors", 65, 48);
}

TEST_P(ConformanceTest, Ltx25DiffusionDiffusers) {
  ExpectLtx2Conforms("ltx25_diffusion_diffusers", 71, 53, 3);
}

TEST_P(ConformanceTest, Ltx25DiffusionSingle) {
  ExpectLtx2Conforms("ltx25_diffusion_single.safetensors", 68, 50, 4);
}

TEST_P(ConformanceTest, ThePublishedStatisticsAreThoseOfTheConfigs) {
  for (const auto& [model, published] : {std::pair("wan21_diffusers", wan::Wan21Statistics()),
                                         {"wan22_diffusers", wan::Wan22Statistics()}}) {
    const LatentStatistics statistics = Must(ReadCheckpoint(folder_ / model)).statistics;
    EXPECT_EQ(statistics.mean, published.mean);
    EXPECT_EQ(statistics.std, published.std);
  }
}

TEST_P(ConformanceTest, TheRecordedLatentHasTheValuesOfItsCrop) {
  const std::filesystem::path path = folder_ / "../latents/wan21_recorded.pth";
  if (!std::filesystem::exists(path)) GTEST_SKIP() << path << " is absent";
  const std::string bytes = test_util::ReadFile(path);
  const Array recorded = Must(ParseArrayFile(bytes)).arrays.at("");
  EXPECT_EQ(recorded.dtype, DType::kBf16);
  ASSERT_THAT(recorded.shape, testing::ElementsAre(1, 16, 16, 40, 64));

  const std::vector<float> values = recorded.Floats();
  const Clip crop = Clip::FromNpy(folder_ / "wan21.latents.npy");
  constexpr int kTop = 10;
  constexpr int kLeft = 20;
  std::vector<float> cropped;
  for (int c = 0; c < 16; ++c) {
    for (int t = 0; t < crop.latents; ++t) {
      for (int y = 0; y < crop.extent.height; ++y) {
        const float* row = &values[((c * 16 + t) * 40 + kTop + y) * 64 + kLeft];
        cropped.insert(cropped.end(), row, row + crop.extent.width);
      }
    }
  }
  EXPECT_EQ(cropped, crop.values);
}

VAESTREAM_ON_ALL_TARGETS(ConformanceTest);

}  // namespace
}  // namespace vaestream
