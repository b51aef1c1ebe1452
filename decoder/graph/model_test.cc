// Reading checkpoints, and the graph that is built from them.
#include "decoder/graph/model.h"

#include <filesystem>
#include <fstream>

#include "decoder/families/wan/synthetic.h"
#include "decoder/graph/plan.h"
#include "formats/safetensors.h"
#include "kernels/test_util/targets.h"

namespace vaestream {
namespace {

// The expected figures were measured on diffusers' AutoencoderKLWan.
TEST(ModelTest, FullSizeWan21HasThePublishedShape) {
  const Model model = Must(LoadModel("synthetic:wan2.1"));
  EXPECT_EQ(model.info.latent_channels, 16);
  EXPECT_EQ(model.info.spatial_stride, 8);
  EXPECT_EQ(model.info.temporal_stride, 4);
  EXPECT_EQ(model.info.history_latents, 38);
  EXPECT_NEAR(Mebibytes(TotalBytes(CountPages(model, {60, 104}, DType::kFp16).cache)), 1801, 0.5);
  double parameters = 0;
  for (const Layer& layer : model.layers) parameters += std::ssize(layer.weights.filter);
  EXPECT_NEAR(parameters, 73.3e6, 0.2e6);
}

// At an eighth of the width, where a cache is an eighth of the published 3067 MiB.
TEST(ModelTest, Wan22HasThePublishedShape) {
  const Model model = Must(BuildModel(SyntheticWan22(kWan22Width / 8)));
  EXPECT_EQ(model.info.architecture, "wan2.2");
  EXPECT_EQ(model.info.latent_channels, 48);
  EXPECT_EQ(model.info.spatial_stride, 16);
  EXPECT_EQ(model.info.temporal_stride, 4);
  EXPECT_EQ(model.info.history_latents, 38);
  EXPECT_NEAR(Mebibytes(TotalBytes(CountPages(model, {44, 80}, DType::kFp16).cache)), 3067.0 / 8,
              1);
}

TEST(ModelTest, WinogradKeepsTheCacheAndInt8ShrinksIt) {
  Model model = Must(LoadModel("synthetic:wan2.1"));
  const auto cache = [&] { return TotalBytes(CountPages(model, {60, 104}, DType::kFp16).cache); };
  const size_t plain = cache();
  model.ChooseForms({.least_winograd_width = 96});
  EXPECT_EQ(cache(), plain);
  // Back from the pixels: 12 tiles of 4 frames and 2 more; the time convolution halves that and
  // adds 2, making 27; 6 tiles of 2 make 40; the next halves to 22; and 11 layers of one frame
  // add 22.
  EXPECT_EQ(model.info.history_latents, 44);
  model.ChooseForms({.int8 = true});
  EXPECT_LT(cache(), 0.58 * plain);
  EXPECT_EQ(model.info.history_latents, 38);
}

TEST(ModelTest, EveryMissingTensorIsNamed) {
  for (const Checkpoint& whole : {SyntheticWan21(2), SyntheticWan22(2)}) {
    for (const auto& [name, tensor] : whole.tensors) {
      Checkpoint checkpoint = whole;
      checkpoint.tensors.erase(name);
      EXPECT_THAT(BuildModel(checkpoint), Invalid(name + " is missing"));
    }
  }
}

TEST(ModelTest, SurplusAndMisshapenTensorsAreNamed) {
  Checkpoint surplus = SyntheticWan21(2);
  surplus.tensors["decoder.extra.weight"] = {{1}, {0}};
  EXPECT_THAT(BuildModel(surplus), Invalid("\"decoder.extra.weight\" has no place"));
  Checkpoint misshapen = SyntheticWan21(2);
  misshapen.tensors["decoder.conv_out.weight"].shape = {3, 2, 9, 3, 1};
  EXPECT_THAT(BuildModel(misshapen), Invalid("[3,2,9,3,1], where the model needs [3,2,3,3,3]"));
}

TEST(ModelTest, TheDigestSeesOneWeightAndTheStatistics) {
  Checkpoint checkpoint = SyntheticWan21(2);
  const std::string before = Digest(checkpoint);
  EXPECT_THAT(before, testing::MatchesRegex("sha256:[0-9a-f]{64}"));
  checkpoint.tensors["decoder.conv_in.weight"].values[5] += 1e-6F;
  const std::string after = Digest(checkpoint);
  EXPECT_NE(after, before);
  checkpoint.statistics.mean[0] += 1e-6F;
  EXPECT_NE(Digest(checkpoint), after);
}

class FolderTest : public testing::Test {
 protected:
  void SetUp() override { std::filesystem::create_directories(vae_); }
  void TearDown() override { std::filesystem::remove_all(root_); }

  std::string Weights() const {
    NamedArrays arrays;
    for (const auto& [name, tensor] : checkpoint_.tensors) {
      arrays[name] = {.dtype = DType::kFp32,
                      .shape = tensor.shape,
                      .data = {reinterpret_cast<const char*>(tensor.values.data()),
                               tensor.values.size() * sizeof(float)}};
    }
    return SerializeSafetensors(arrays);
  }

  absl::StatusOr<Model> Load(std::string_view config, std::string_view weights) const {
    std::ofstream(vae_ / "config.json") << config;
    std::ofstream(vae_ / "diffusion_pytorch_model.safetensors") << weights;
    return LoadModel(vae_);
  }

  void EraseModule(std::string_view prefix) {
    std::erase_if(checkpoint_.tensors,
                  [&](const auto& entry) { return entry.first.starts_with(prefix); });
  }

  const std::filesystem::path root_ = testing::TempDir() + "pipeline";
  const std::filesystem::path vae_ = root_ / "vae";
  Checkpoint checkpoint_ = SyntheticWan21(2);
};

TEST_F(FolderTest, IgnoresTheEncoderAndFindsTheVaeOfAPipeline) {
  const std::string digest = Digest(checkpoint_);
  checkpoint_.tensors["encoder.conv_in.weight"] = {{1}, {0}};
  EXPECT_EQ(Must(Load("{}", Weights())).info.digest, digest);
  EXPECT_EQ(Must(LoadModel(root_)).info.digest, digest);
  EXPECT_THAT(LoadModel(root_ / "elsewhere"), Fails(absl::StatusCode::kNotFound, "no model at"));
}

TEST_F(FolderTest, TakesStatisticsFromTheConfig) {
  const std::string twos = "[2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2]";
  const std::string config = R"({"latents_mean":)" + twos + R"(,"latents_std":)" + twos + "}";
  EXPECT_THAT(Must(Load(config, Weights())).info.statistics.std, testing::Each(2));
  EXPECT_THAT(Load(R"({"latents_mean":)" + twos + "}", Weights()), Invalid("must both be given"));
  EXPECT_THAT(Load(R"({"latents_mean":[0],"latents_std":[1]})", Weights()),
              Invalid("1 values, but the latents have 16 channels"));
}

TEST_F(FolderTest, TruncatedAndCorruptFilesAreNamed) {
  const std::string whole = Weights();
  for (const size_t size : {size_t{0}, size_t{100}, whole.size() / 2, whole.size() - 1}) {
    EXPECT_THAT(Load("{}", whole.substr(0, size)),
                Invalid("diffusion_pytorch_model.safetensors: the safetensors file is truncated"));
  }
  EXPECT_THAT(Load(R"({"z_dim": 1)", whole), Invalid("config.json: bad JSON"));
  EXPECT_THAT(Load(R"({"num_res_blocks": "two"})", whole), Invalid("num_res_blocks must be"));
  EXPECT_THAT(Load(R"({"_class_name": "AutoencoderKL"})", whole),
              Invalid("not an AutoencoderKLWan"));
  checkpoint_.tensors["decoder.conv_in.bias"].values[0] = NAN;
  EXPECT_THAT(Load("{}", Weights()), Invalid("\"decoder.conv_in.bias\" holds NaN"));
}

TEST_F(FolderTest, AWholeMissingModuleIsNoSmallerModel) {
  EraseModule("decoder.up_blocks.1.upsamplers.0.time_conv");
  EXPECT_THAT(Load(R"({"temperal_downsample": [false, true, true]})", Weights()),
              Invalid("up_blocks.1.upsamplers.0.time_conv.weight is missing"));
  EraseModule("decoder.up_blocks.3.resnets.2");
  EXPECT_THAT(Load("{}", Weights()), Invalid("up_blocks.3.resnets.2.norm1.gamma is missing"));
}

}  // namespace
}  // namespace vaestream
