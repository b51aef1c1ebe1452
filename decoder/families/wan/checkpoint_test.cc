// Checkpoints in the forms that they are published in, as testdata/generate.py wrote them.
#include <filesystem>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "decoder/checkpoint/hub/test_util/mock_hub.h"
#include "decoder/families/load_model.h"
#include "decoder/families/wan/statistics.h"
#include "formats/test_util.h"

namespace vaestream::wan {
namespace {

namespace fs = std::filesystem;
using ::absl::StatusCode;
using ::absl_testing::IsOk;
using test_util::Fails;
using test_util::Invalid;
using test_util::ReadFile;
using ::testing::ElementsAre;
using ::testing::IsEmpty;

constexpr char kOriginal[] = "decoder/families/wan/testdata/Wan2.1_VAE.pth";
constexpr char kOriginal22[] = "decoder/families/wan/testdata/wan22_original.safetensors";
constexpr char kBin[] = "decoder/families/wan/testdata/wan21_bin";
constexpr char kSharded[] = "decoder/families/wan/testdata/qwen_sharded";
constexpr char kIndex[] = "diffusion_pytorch_model.safetensors.index.fp16.json";

std::string DigestOf(const std::string& source) { return Digest(ReadCheckpoint(source).value()); }

// Every test has a hub of its own, so that no source can lead to the real one.
class CheckpointTest : public testing::Test {
 protected:
  // Puts a file in both the repository and the folder.
  void Publish(const std::string& name, const std::string& bytes) {
    hub_.files[name] = bytes;
    fs::create_directories((folder_ / name).parent_path());
    test_util::WriteFile(folder_ / name, bytes);
  }

  void PublishFolder(const std::string& prefix, const fs::path& from) {
    for (const std::string& name : test_util::Names(from)) {
      Publish(prefix + name, ReadFile(from / name));
    }
  }

  void PublishDiffusionModel() {
    Publish("config.json", R"({"_class_name": "WanModel"})");
    Publish("diffusion_pytorch_model.safetensors", "gigabytes");
  }

  std::vector<std::string> Downloads() {
    std::vector<std::string> paths;
    for (const hub::MockRequest& request : hub_.TakeRequests()) {
      if (request.to_storage) paths.push_back(request.path);
    }
    return paths;
  }

  // As ComfyUI has it: the original names in safetensors.
  absl::StatusOr<Checkpoint> ReadAsOneFile(const NamedArrays& arrays) {
    Publish("vae.safetensors", SerializeSafetensors(arrays));
    return ReadCheckpoint(folder_ / "vae.safetensors");
  }

  absl::Status Build(const NamedArrays& arrays) {
    const Checkpoint checkpoint = ReadAsOneFile(arrays).value();
    return checkpoint.origin.Respell(BuildModel(checkpoint).status());
  }

  NamedArrays Under(const std::string& prefix) const {
    NamedArrays arrays;
    for (const auto& [name, array] : original_) arrays[prefix + name] = array;
    return arrays;
  }

  hub::MockHub hub_;
  const fs::path folder_ = test_util::NewFolder();
  const std::string original_file_ = ReadFile(kOriginal);
  const NamedArrays original_ = ParseArrayFile(original_file_).value().arrays;
  const std::string digest_ = DigestOf(kBin);
};

TEST_F(CheckpointTest, EveryFormOfOneDecoderHasOneDigestAndSaysWhatItIs) {
  for (const auto& [source, description] :
       {std::pair<std::string, std::string>(
            kOriginal, "torch.save, fp32, Wan's original tensor names, no config.json"),
        {kBin, "torch.save, bf16, diffusers' tensor names, with config.json"},
        {absl::StrCat(kBin, "/diffusion_pytorch_model.bin"),
         "torch.save, bf16, diffusers' tensor names, with config.json"},
        {kSharded, "safetensors in 2 shards, fp16, diffusers' tensor names, with config.json"}}) {
    const Checkpoint checkpoint = ReadCheckpoint(source).value();
    EXPECT_EQ(Digest(checkpoint), digest_) << source;
    EXPECT_EQ(checkpoint.DescribeOrigin(), description);
    EXPECT_THAT(BuildModel(checkpoint).status(), IsOk()) << source;
  }
  EXPECT_EQ(Digest(ReadAsOneFile(original_).value()), digest_);
  EXPECT_EQ(Digest(ReadAsOneFile(Under("first_stage_model.")).value()), digest_);
}

TEST_F(CheckpointTest, Wan22HasItsOwnNamesAndStatistics) {
  const Checkpoint checkpoint = ReadCheckpoint(kOriginal22).value();
  EXPECT_EQ(Digest(checkpoint),
            DigestOf("decoder/families/wan/testdata/wan22_diffusers.safetensors"));
  EXPECT_EQ(checkpoint.statistics.std, Wan22Statistics().std);
  EXPECT_EQ(BuildModel(checkpoint).value().info.architecture, "wan2.2");
}

TEST_F(CheckpointTest, AFaultyTensorIsNamedAsTheFileSpellsIt) {
  const NamedArrays whole = Under("vae.");
  for (const auto& [name, array] : whole) {
    if (!name.starts_with("vae.decoder.") && !name.starts_with("vae.conv2.")) continue;
    NamedArrays arrays = whole;
    arrays.erase(name);
    EXPECT_THAT(Build(arrays), Invalid("tensor " + name + " is missing"));
  }
  for (const std::string module : {"upsamples.5.", "upsamples.14.", "upsamples.7.time_conv."}) {
    NamedArrays arrays = original_;
    std::erase_if(arrays,
                  [&](const auto& named) { return absl::StrContains(named.first, module); });
    EXPECT_THAT(Build(arrays), Invalid("decoder." + module, "is missing"));
  }
  const Array bias = original_.at("decoder.head.2.bias");
  for (const std::string name : {"decoder.extra.bias", "decoder.upsamples.4.residual.1.bias"}) {
    NamedArrays arrays = original_;
    arrays[name] = bias;
    EXPECT_THAT(Build(arrays), Invalid(Quoted(name) + " has no place"));
  }
  NamedArrays arrays = original_;
  const std::string nans(bias.data.size(), '\xff');
  arrays["decoder.head.2.bias"].data = nans;
  EXPECT_THAT(ReadAsOneFile(arrays), Invalid("vae.safetensors: ", "head.2.bias\" holds NaN"));
}

TEST_F(CheckpointTest, WhatIsNotOneKnownDecoderIsRefused) {
  EXPECT_THAT(ReadCheckpoint(test_util::Fixture("nested.pt")), Invalid("nested.pt", "not a Wan"));
  EXPECT_THAT(ReadCheckpoint(test_util::Fixture("code.pt")), Invalid("code.pt", "not a Wan"));
  EXPECT_THAT(ReadCheckpoint(test_util::Fixture("module.pt")),
              Invalid("module.pt", "state_dict()"));
  EXPECT_THAT(ReadCheckpoint(absl::StrCat(kBin, "/config.json")), Invalid("give the folder"));
  NamedArrays arrays = Under("ema.");
  arrays.merge(Under("model."));
  EXPECT_THAT(ReadAsOneFile(arrays), Invalid("2 decoders", "\"ema.\"", "\"model.\""));
  arrays = original_;
  arrays["decoder.conv_in.bias"] = arrays["decoder.conv1.bias"];
  EXPECT_THAT(ReadAsOneFile(arrays), Invalid("conv_in.bias", "conv1.bias", "the same place"));
  arrays = original_;
  arrays["conv2.weight"].shape = {8, 32, 1, 1, 1};
  EXPECT_THAT(ReadAsOneFile(arrays), Invalid("32 channels", "latents_mean"));
}

TEST_F(CheckpointTest, AnIndexMustListShardsThatLieBesideIt) {
  PublishFolder("", kSharded);
  const std::string index = hub_.files[kIndex];
  Publish(kIndex, absl::StrReplaceAll(index, {{"00002-of", "00003-of"}}));
  EXPECT_THAT(ReadCheckpoint(folder_), Fails(StatusCode::kNotFound, "00003-of-00002"));
  Publish(kIndex, absl::StrReplaceAll(index, {{"\"diffusion", "\"../diffusion"}}));
  EXPECT_THAT(ReadCheckpoint(folder_), Invalid(kIndex, "beside it"));
}

TEST_F(CheckpointTest, OnlyTheVaeOfAPipelineIsFetched) {
  PublishFolder("vae/", kSharded);
  PublishFolder("transformer/", kBin);
  EXPECT_EQ(DigestOf(folder_), digest_);
  EXPECT_EQ(DigestOf("org/name"), digest_);
  EXPECT_THAT(Downloads(), ElementsAre(testing::HasSubstr("vae/"), testing::HasSubstr("vae/")));

  EXPECT_EQ(DigestOf("hf:org/name:vae"), digest_);
  EXPECT_THAT(Downloads(), IsEmpty());
  EXPECT_EQ(DigestOf("org/name@" + hub_.commit), digest_);
  setenv("HF_HUB_OFFLINE", "1", 1);
  EXPECT_EQ(DigestOf("org/name"), digest_);
  EXPECT_THAT(ReadCheckpoint("org/name:transformer"),
              Fails(StatusCode::kFailedPrecondition, "HF_HUB_OFFLINE"));
  EXPECT_THAT(hub_.TakeRequests(), IsEmpty());
}

TEST_F(CheckpointTest, TheDiffusionModelBesideWansVaeIsPassedOver) {
  PublishDiffusionModel();
  EXPECT_THAT(ReadCheckpoint("org/name"), Invalid("config.json", "\"WanModel\""));
  hub_.commit = std::string(40, 'b');
  Publish("Wan2.1_VAE.pth", original_file_);
  EXPECT_EQ(DigestOf(folder_), digest_);
  EXPECT_EQ(DigestOf(folder_ / "Wan2.1_VAE.pth"), digest_);
  EXPECT_EQ(DigestOf("org/name"), digest_);
  EXPECT_THAT(Downloads(), ElementsAre("/large/Wan2.1_VAE.pth"));
}

TEST_F(CheckpointTest, ARepositoryWithTwoVaesNeedsTheFileNamed) {
  const std::string file = "split_files/vae/wan2.2_vae.safetensors";
  Publish(file, ReadFile(kOriginal22));
  Publish("split_files/vae/wan_2.1_vae.safetensors", SerializeSafetensors(original_));
  EXPECT_THAT(ReadCheckpoint("org/name"), Invalid("2 VAEs", file, "wan_2.1_vae"));
  EXPECT_THAT(Downloads(), IsEmpty());
  EXPECT_EQ(DigestOf("org/name@main:" + file), DigestOf(kOriginal22));
}

TEST_F(CheckpointTest, AMistypedPathAsksNoHub) {
  for (const char* source : {"decoder/absent", "absent/vae.pth", "./a/b", "a/b/c", "absent", ""}) {
    EXPECT_THAT(ReadCheckpoint(source), Fails(StatusCode::kNotFound, "no model at", "hf:ORG/NAME"));
  }
  EXPECT_THAT(hub_.TakeRequests(), IsEmpty());
  EXPECT_THAT(ReadCheckpoint("hf:decoder/absent"), Fails(StatusCode::kPermissionDenied, "401"));
  EXPECT_THAT(ReadCheckpoint("org/name"), Fails(StatusCode::kNotFound, "no model at org/name"));
}

}  // namespace
}  // namespace vaestream::wan
