// The graphs at full size, and checkpoints in both forms.
#include <filesystem>
#include <map>
#include <string>

#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "decoder/families/load_model.h"
#include "decoder/families/ltx2/synthetic.h"
#include "decoder/graph/lowering.h"
#include "decoder/graph/schedule.h"
#include "formats/safetensors.h"
#include "kernels/test_util/targets.h"

namespace vaestream::ltx2 {
namespace {

// The reach was measured on the reference code with a NaN latent, and the rest counted by hand.
TEST(Ltx2Test, TheFullSizesHaveThePublishedReachAndCost) {
  struct Expected {
    Checkpoint checkpoint;
    int lag_frames = 0;  // Latent k completes the frames up to 8k minus this.
    int first_step = 0;
    int lookahead = 0;
    double parameters = 0;
    double cache_mib = 0;  // At 1536x1024.
  };
  // Keys and values; residuals and queries that wait for them; the context; and in the last stage
  // one more frame of keys and values, for a window that shifts back at the clip's end.
  constexpr double kDiffusionMib = 8352 + 2 * 2088 + 1680 + 768;
  const OperatorSets sets = CpuTarget().Open();
  for (const Expected& expected :
       {Expected{SyntheticLtx20(kConvWidth, Fill::kShapesOnly), 173, 22, 22, 528e6, 1441},
        {SyntheticLtx25(kConvWidth, Fill::kShapesOnly), 108, 14, 14, 407e6, 1831},
        {SyntheticLtx25Diffusion(kDiffusionWidth, Fill::kShapesOnly), 140, 19, 19, 416e6,
         kDiffusionMib}}) {
    const Model model = Must(BuildModel(expected.checkpoint));
    SCOPED_TRACE(model.info.architecture);
    const Clock clock(model.graph);
    const Schedule schedule(clock, Must(Lower(clock, sets, {.forms = false})), DType::kFp16);
    EXPECT_EQ(clock.FramesOf({100}).end - 1, 800 - expected.lag_frames);
    EXPECT_EQ(clock.StepOf(0), expected.first_step);
    EXPECT_EQ(schedule.lookahead(), expected.lookahead);
    EXPECT_NEAR(Mebibytes(TotalBytes(schedule.pages({32, 48}).cache)), expected.cache_mib,
                0.01 * expected.cache_mib);
    double parameters = 0;
    for (const Node& node : model.graph.nodes()) {
      const auto* conv = std::get_if<Conv>(&node.op);
      if (conv != nullptr)
        parameters += static_cast<double>(conv->out_channels * conv->filter_size());
    }
    EXPECT_NEAR(parameters, expected.parameters, 1.5e6);
  }
}

constexpr char kConvConfig[] = R"({"vae": {
    "timestep_conditioning": false, "spatial_padding_mode": "zeros", "decoder_blocks": [
      ["res_x", {"num_layers": 4}], ["compress_space", {}], ["res_x", {"num_layers": 6}],
      ["compress_time", {}], ["res_x", 4], ["compress_all", {}], ["res_x", {"num_layers": 2}],
      ["compress_all", {"residual": false}], ["res_x", {"num_layers": 2}]]}})";

constexpr char kDiffusionConfig[] = R"({"vae": {"model_output_type": "x0", "decoder": {
    "default_num_inference_steps": 1, "timestep_scale_multiplier": 1000.0,
    "stage5_kernel": [11, 11, 11]}}})";

// Writes a seeded decoder as Lightricks does.
class SingleFileTest : public testing::Test {
 protected:
  void Convert(const Checkpoint& checkpoint) {
    std::map<std::string, std::string> spellings = {{"mid_block.resnets", "up_blocks.0.res_blocks"},
                                                    {"to_out.0", "proj"},
                                                    {"norm_q", "q_norm"},
                                                    {"norm_k", "k_norm"},
                                                    {"timestep_embedder.linear_1", "mlp.0"},
                                                    {"timestep_embedder.linear_2", "mlp.2"}};
    for (int i = 0; i < 4; ++i) {
      spellings[absl::StrCat("up_blocks.", i, ".upsamplers.0")] =
          absl::StrCat("up_blocks.", 2 * i + 1);
      spellings[absl::StrCat("up_blocks.", i, ".resnets")] =
          absl::StrCat("up_blocks.", 2 * i + 2, ".res_blocks");
    }
    tensors_ = {{"per_channel_statistics.mean-of-means", {{128}, checkpoint.statistics.mean}},
                {"per_channel_statistics.std-of-means", {{128}, checkpoint.statistics.std}}};
    for (const auto& [name, tensor] : checkpoint.tensors) {
      if (absl::StrContains(name, ".to_k.") || absl::StrContains(name, ".to_v.")) continue;
      Tensor& converted = tensors_[absl::StrReplaceAll(absl::StrReplaceAll(name, spellings),
                                                       {{".to_q.", ".qkv."}})] = tensor;
      if (!absl::StrContains(name, ".to_q.")) continue;
      converted.shape[0] *= 3;
      for (const char* part : {".to_k.", ".to_v."}) {
        const Tensor& more = checkpoint.tensors.at(absl::StrReplaceAll(name, {{".to_q.", part}}));
        converted.values.insert(converted.values.end(), more.values.begin(), more.values.end());
      }
    }
  }

  absl::StatusOr<Model> Load(const std::string& config, const std::string& prefix = "") const {
    NamedArrays arrays;
    for (const auto& [name, tensor] : tensors_) arrays[prefix + name] = tensor.AsArray();
    Metadata metadata;
    if (!config.empty()) metadata["config"] = config;
    const std::string path = test_util::NewFolder() / "vae.safetensors";
    test_util::WriteFile(path, SerializeSafetensors(arrays, metadata));
    return LoadModel(path);
  }

  // With one part of the config replaced.
  absl::StatusOr<Model> LoadWith(const char* config, const char* from, const char* to) const {
    return Load(absl::StrReplaceAll(config, {{from, to}}));
  }

  decltype(Checkpoint::tensors) tensors_;
};

TEST_F(SingleFileTest, BothFormsHaveOneDigestWhichSeesThePadding) {
  const Checkpoint conv = SyntheticLtx25(2), diffusion = SyntheticLtx25Diffusion(16);
  Convert(conv);
  EXPECT_EQ(Must(Load(kConvConfig)).info.digest, Digest(conv));
  EXPECT_EQ(Must(Load(kConvConfig, "vae.")).info.digest, Digest(conv));
  EXPECT_NE(Must(LoadWith(kConvConfig, "zeros", "reflect")).info.digest, Digest(conv));
  Convert(diffusion);
  tensors_["decoder.type_emb"] = {{1}, {1}};
  EXPECT_EQ(Must(Load(kDiffusionConfig)).info.digest, Digest(diffusion));
}

TEST_F(SingleFileTest, AGateScalesTheLayerThatEndsItsBranch) {
  Checkpoint gated = SyntheticLtx25Diffusion(16);
  Convert(gated);
  for (const auto& [gate, layer] : {std::pair("gate_msa", "attn.to_out.0."),
                                    {"gate_mlp", "mlp.w_down."},
                                    {"gate_ctx", "context_proj."}}) {
    const std::string block = "decoder.diff_blocks.3.";
    Tensor& scales = tensors_[block + gate] = {{16}, std::vector<float>(16, 1)};
    scales.values[0] = 2;
    for (auto& [name, tensor] : gated.tensors) {
      if (!name.starts_with(block + layer)) continue;
      for (size_t i = 0; i < tensor.values.size() / 16; ++i) tensor.values[i] *= 2;
    }
  }
  EXPECT_EQ(Must(Load(kDiffusionConfig)).info.digest, Digest(gated));
}

TEST_F(SingleFileTest, AVariantThatIsNotDecodedIsRefusedByName) {
  Convert(SyntheticLtx25(2));
  EXPECT_THAT(Load(""), Invalid("lost the config in its metadata"));
  EXPECT_THAT(Load("{"), Invalid("bad JSON"));
  EXPECT_THAT(LoadWith(kConvConfig, R"("timestep_conditioning": false,)", ""),
              Invalid("a timestep in its convolutions", "absent"));
  EXPECT_THAT(LoadWith(kConvConfig, "compress_time", "attn_res_x"), Invalid("attn_res_x"));
  EXPECT_THAT(LoadWith(kConvConfig, R"("num_layers": 6)", R"("num_layers": 5)"),
              Invalid("up_blocks.6.res_blocks.5", "no place"));
  EXPECT_THAT(LoadWith(kConvConfig, R"("num_layers": 6)", R"("num_layers": "6")"),
              Invalid("num_layers cannot be"));
  EXPECT_THAT(LoadWith(kConvConfig, R"("num_layers": 6)", R"("num_layers": 600000000)"),
              Invalid("0 to 64 blocks"));
  Convert(SyntheticLtx25Diffusion(16));
  EXPECT_THAT(LoadWith(kDiffusionConfig, R"(steps": 1)", R"(steps": 2)"), Invalid("several steps"));
  EXPECT_THAT(LoadWith(kDiffusionConfig, "x0", "v"), Invalid("velocity prediction"));
  EXPECT_THAT(LoadWith(kDiffusionConfig, "[11, 11, 11]", "[11, 11, 9]"), Invalid("stage 5"));
  EXPECT_THAT(LoadWith(kDiffusionConfig, "[11, 11, 11]", "[99, 11, 11]"), Invalid("taps"));
}

TEST(Ltx2Test, EveryMissingTensorIsNamed) {
  for (const Checkpoint& whole :
       {SyntheticLtx25(2, Fill::kShapesOnly), SyntheticLtx25Diffusion(16, Fill::kShapesOnly)}) {
    for (const auto& [name, tensor] : whole.tensors) {
      Checkpoint checkpoint = whole;
      checkpoint.tensors.erase(name);
      EXPECT_THAT(BuildModel(checkpoint), Invalid(name + " is missing"));
    }
  }
}

}  // namespace
}  // namespace vaestream::ltx2
