// The graph that is built from a checkpoint, and what it costs.
#include <filesystem>
#include <fstream>

#include "decoder/families/load_model.h"
#include "decoder/families/registry.h"
#include "decoder/families/wan/synthetic.h"
#include "decoder/graph/lowering.h"
#include "decoder/graph/one_latent_schedule.h"
#include "decoder/graph/schedule.h"
#include "formats/safetensors.h"
#include "kernels/test_util/targets.h"

namespace vaestream::wan {
namespace {

Schedule ScheduleOf(const Checkpoint& checkpoint, const OperatorSets& sets, bool forms = true) {
  const Clock clock(Must(BuildModel(checkpoint)).graph);
  return {clock, Must(Lower(clock, sets, {.forms = forms})), DType::kFp16};
}

double CacheMib(const Schedule& schedule, Extent latent) {
  return Mebibytes(TotalBytes(schedule.pages(latent).cache));
}

// The expected figures were measured on diffusers' AutoencoderKLWan.
TEST(ModelTest, TheFullSizesHaveThePublishedShape) {
  const OperatorSets sets = CpuTarget().Open();
  const Schedule wan21 = ScheduleOf(SyntheticWan21(kWan21Width, Fill::kShapesOnly), sets, false);
  const Schedule wan22 = ScheduleOf(SyntheticWan22(kWan22Width, Fill::kShapesOnly), sets, false);
  EXPECT_NEAR(CacheMib(wan21, {60, 104}), 1801, 0.5);
  EXPECT_NEAR(CacheMib(wan22, {44, 80}), 3067, 0.5);
  for (const Schedule* schedule : {&wan21, &wan22}) {
    EXPECT_EQ(schedule->history(), 38);
    EXPECT_EQ(schedule->lookahead(), 0);
    EXPECT_EQ(schedule->most_frames(), 4);
  }
  double parameters = 0;
  for (const Node& node : wan21.graph().nodes()) {
    if (const auto* conv = std::get_if<Conv>(&node.op))
      parameters += static_cast<double>(conv->out_channels * conv->filter_size());
  }
  EXPECT_NEAR(parameters, 73.3e6, 0.2e6);
}

TEST(ModelTest, EachVariantSaysWhatItsGraphIs) {
  for (const Variant* variant : Variants()) {
    const ModelInfo info = Must(BuildModel(variant->seeded(Fill::kShapesOnly))).info;
    EXPECT_EQ(info.architecture, variant->name);
    EXPECT_EQ(info.latent_channels, variant->channels);
    EXPECT_EQ(info.spatial_stride, variant->spatial_stride);
    EXPECT_EQ(info.temporal_stride, variant->temporal_stride);
  }
}

TEST(ModelTest, WinogradKeepsTheCacheAndInt8ShrinksIt) {
  const Checkpoint checkpoint = SyntheticWan21(kWan21Width, Fill::kShapesOnly);
  const OperatorSets exact = CpuTarget().Open();
  const Schedule winograd = ScheduleOf(checkpoint, exact);
  EXPECT_NEAR(CacheMib(winograd, {60, 104}), 1801, 0.5);
  // Back from the pixels: 12 tiles of 4 frames and 2 more; the time convolution halves that and
  // adds 2, making 27; 6 tiles of 2 make 40; the next halves to 22; and 11 layers of one frame
  // add 22.
  EXPECT_EQ(winograd.history(), 44);
  const OperatorSets fast = Target{"cpu", Precision::kInt8}.Open();
  const Schedule int8 = ScheduleOf(checkpoint, fast);
  EXPECT_LT(CacheMib(int8, {60, 104}), 0.58 * 1801);
  EXPECT_EQ(int8.history(), 38);
  for (const Schedule* schedule : {&winograd, &int8}) {
    EXPECT_EQ(schedule->least_history(), 38);
    EXPECT_EQ(schedule->most_history(), 44);
  }
}

void ExpectASmallPicture(const OperatorSets& sets) {
  const Schedule schedule = ScheduleOf(SyntheticWan21(kWan21Width, Fill::kShapesOnly), sets);
  const PageNeeds picture = OneLatentSchedule(schedule).pages({166, 166});
  EXPECT_EQ(TotalBytes(picture.cache), 0);
  // At 1328x1328, this leaves 2 of 4 GiB for the weights, the workspace and the driver.
  EXPECT_LT(Mebibytes(TotalBytes(picture.working)), 2048);
}

TEST(ModelTest, ALargePictureTakesAFractionOfAClipsMemory) {
  ExpectASmallPicture(CpuTarget().Open());
}

class HoppersFormsTest : public testing::Test {
 protected:
  void SetUp() override {
    const auto open = std::ranges::find(RegisteredSets(), "sm90", &SetEntry::name)->open;
    if (open == nullptr) GTEST_SKIP() << "this build has no CUDA";
    // It needs no device until it makes an operator.
    sets_.insert(sets_.begin(), Must(open(nullptr, Precision::kFp16)));
  }

  OperatorSets sets_ = CpuTarget().Open();
};

TEST_F(HoppersFormsTest, KeepAPictureSmall) { ExpectASmallPicture(sets_); }

TEST_F(HoppersFormsTest, ReplayTheLastBlockForOneStep) {
  const Schedule schedule = ScheduleOf(SyntheticWan21(kWan21Width, Fill::kShapesOnly), sets_);
  const std::vector<int64_t> steps =
      schedule.RebuildFor(schedule.clock().FirstFrameOf(100)).first_steps;
  // The head reads two earlier frames. The last layer makes those from its own tile alone, and each
  // layer before it reaches a whole tile back.
  EXPECT_THAT(std::span(steps).last(5), testing::ElementsAre(97, 98, 99, 99, 100));
  EXPECT_EQ(schedule.history(), 43);
  EXPECT_EQ(schedule.most_history(), 44);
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
    for (const auto& [name, tensor] : checkpoint_.tensors) arrays[name] = tensor.AsArray();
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
}  // namespace vaestream::wan
