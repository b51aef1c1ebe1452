#include "cli/latent_file.h"

#include "formats/npy.h"
#include "formats/safetensors.h"
#include "formats/test_util.h"

namespace vaestream::cli {
namespace {

using test_util::Fixture;
using test_util::Invalid;

// A file that testdata/generate.py wrote.
std::string Saved(const std::string& name) { return "cli/testdata/" + name; }

absl::StatusOr<LatentFile> OpenBytes(std::string_view bytes,
                                     const LatentSelection& selection = {}) {
  const std::string path = test_util::NewFolder() / "clip";
  test_util::WriteFile(path, bytes);
  return LatentFile::Open(path, selection);
}

absl::StatusOr<LatentFile> OpenZeros(const std::vector<int64_t>& shape,
                                     const LatentSelection& selection = {}) {
  return OpenBytes(NpyHeader("<f2", shape) + std::string(CheckedBytes(shape, 2).value(), '\0'),
                   selection);
}

// Latents, channels, height and width.
std::vector<int64_t> Extents(const absl::StatusOr<LatentFile>& file) {
  CHECK_OK(file);
  return {file->latents(), file->channels(), file->height(), file->width()};
}

void ExpectTheClip(const std::string& name, const LatentSelection& selection) {
  SCOPED_TRACE(name);
  const std::string bytes = test_util::ReadFile(Saved("expected.npy"));
  const Array expected = ParseNpy(bytes).value();
  const absl::StatusOr<LatentFile> file = LatentFile::Open(Saved(name), selection);
  ASSERT_EQ(Extents(file), expected.shape);
  const std::string read = file->Read(0, 1) + file->Read(1, 2);
  EXPECT_EQ((Array{.dtype = file->dtype(), .data = read}.Floats()), expected.Floats());
}

TEST(LatentFileTest, EveryUsualFormOfOneClipReadsAlike) {
  const std::set<std::string> names = test_util::Names(Saved("same"));
  EXPECT_EQ(names.size(), 18);
  for (const std::string& name : names) ExpectTheClip("same/" + name, {});
}

TEST(LatentFileTest, ADoubtNamesTheFlagThatSettlesIt) {
  for (const char* name : {"batch.npy", "batch_fortran.npy"}) {
    EXPECT_THAT(LatentFile::Open(Saved(name), {}), Invalid("batch of 2", "--item, from 0 to 1"));
    EXPECT_THAT(LatentFile::Open(Saved(name), {.item = 2}), Invalid("from 0 to 1"));
    ExpectTheClip(name, {.item = 1});
  }
  EXPECT_THAT(LatentFile::Open(Saved("several.pt"), {}),
              Invalid("3 tensors", "\"noise\"", "\"steps.1\" ([1,16,3,2,5] of fp16)", "--key"));
  EXPECT_THAT(LatentFile::Open(Saved("several.pt"), {.key = "steps"}),
              Invalid("names no tensor", "\"steps.0\""));
  ExpectTheClip("several.pt", {.key = "steps.1"});
  ExpectTheClip("hwtc.npy", {.layout = "hwtc"});
  // The batch axis may be named or not.
  ExpectTheClip("same/no_batch.npy", {.layout = "bcthw"});
  ExpectTheClip("same/btchw.npy", {.layout = "tchw"});
  EXPECT_THAT(LatentFile::Open(Saved("same/clean.npy"), {.layout = "bchw"}),
              Invalid("read as bbchw", "batch of 16"));
  EXPECT_THAT(OpenZeros({16, 2, 3}, {.layout = "cthw"}),
              Invalid("--layout cthw", "3 axes of [16,2,3]"));
}

TEST(LatentFileTest, ChannelsComeFirstWhereTheShapeAllowsEither) {
  const auto square = OpenZeros({1, 16, 16, 2, 3});
  EXPECT_EQ(square->layout(), "bcthw");
  EXPECT_THAT(square->reading().notes, testing::ElementsAre(testing::HasSubstr("--layout btchw")));
  const auto wide = OpenZeros({1, 48, 16, 2, 3});
  EXPECT_EQ(wide->channels(), 48);
  EXPECT_THAT(wide->reading().notes, testing::IsEmpty());
  EXPECT_EQ(OpenZeros({1, 16, 16, 2, 3}, {.layout = "btchw"})->layout(), "btchw");
}

TEST(LatentFileTest, AnImageIsOneLatent) {
  const std::vector<int64_t> one = {1, 16, 2, 3};
  EXPECT_EQ(Extents(OpenZeros({16, 2, 3})), one);
  EXPECT_EQ(Extents(OpenZeros({1, 16, 2, 3})), one);
  EXPECT_EQ(Extents(OpenZeros({4, 16, 2, 3}, {.layout = "bchw", .item = 3})), one);
}

TEST(LatentFileTest, ARecordedTorchFileHoldsTheConformanceLatents) {
  const char* setting = std::getenv("VAESTREAM_CONFORMANCE");
  const std::string folder = setting != nullptr ? setting : "";
  const std::string path = folder + "/../latents/wan21_recorded.pth";
  if (folder.empty() || !std::filesystem::exists(path)) GTEST_SKIP() << "there is no " << path;
  const auto recorded = LatentFile::Open(path, {});
  ASSERT_THAT(Extents(recorded), testing::ElementsAre(16, 16, 40, 64));
  const std::vector<float> all =
      Array{.dtype = DType::kBf16, .data = recorded->Read(0, 5)}.Floats();
  // They are [1,16,5,5,7], cut from row 10 and column 20.
  std::vector<float> crop;
  for (int row = 0; row < 16 * 5 * 5; ++row) {
    const int channel = row / 25, latent = row / 5 % 5, y = 10 + row % 5;
    const int start = ((latent * 16 + channel) * 40 + y) * 64 + 20;
    crop.insert(crop.end(), all.begin() + start, all.begin() + start + 7);
  }
  EXPECT_EQ(crop, ParseNpy(test_util::ReadFile(folder + "/wan21.latents.npy"))->Floats());
}

TEST(LatentFileTest, RefusesWhatIsNoClip) {
  const auto open = [](const char* name) { return LatentFile::Open(Fixture(name), {}); };
  EXPECT_THAT(open("uint8.npy"), Invalid("uint8.npy: ", "|u1", "not a float"));
  EXPECT_THAT(open("scalar.npy"), Invalid("rank 0"));
  EXPECT_THAT(OpenZeros({1, 12, 64}), Invalid("12 packed tokens", "--size"));
  EXPECT_THAT(OpenZeros({1, 12, 60}), Invalid("rank 3"));
  EXPECT_THAT(OpenZeros({1, 16, 0, 4, 4}), Invalid("empty axis"));
  const Array bias = {DType::kFp16, "", {2}, false, "1234"};
  EXPECT_THAT(OpenBytes(SerializeSafetensors({{"a", bias}, {"b", bias}})),
              Invalid("no tensor", "\"b\" ([2]"));
  EXPECT_THAT(OpenBytes(SerializeSafetensors({{"conv.weight", bias}})), Invalid("--model"));
  EXPECT_THAT(OpenBytes("<!DOCTYPE html><html>"), Invalid("web page"));
  EXPECT_THAT(OpenBytes("version https://git-lfs"), Invalid("git lfs pull"));
}

TEST(LatentFileTest, RefusesEveryTruncation) {
  for (const char* name : {"fp16.npy", "comfy.latent"}) {
    const std::string bytes = test_util::ReadFile(Fixture(name));
    for (size_t size = 0; size < bytes.size(); ++size) {
      ASSERT_THAT(OpenBytes(bytes.substr(0, size)), Invalid("/clip: ", "truncated")) << size;
    }
  }
}

}  // namespace
}  // namespace vaestream::cli
