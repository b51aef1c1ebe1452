// torch.save files, and telling the formats apart.
#include <string>

#include "formats/array_file.h"
#include "formats/test_util.h"

namespace vaestream {
namespace {

using test_util::Fixture;
using test_util::FixtureValues;
using test_util::Invalid;
using test_util::ReadFile;
using ::testing::ElementsAre;
using ::testing::Key;
using ::testing::Pair;
using namespace std::string_literals;  // NOLINT(google-build-using-namespace)

// A file of the older format round `object`, with one storage "0" of the fp32 values 1 and 2.
std::string Legacy(const std::string& object) {
  return "\x80\2\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19.N.N."s + object + ".]U\0010a." +
         "\2\0\0\0\0\0\0\0\0\0\x80\x3f\0\0\0\x40"s;
}

// A tensor of that storage. `view` is the opcodes of its offset, shape and strides.
std::string Tensor(const std::string& view) {
  return "ctorch._utils\n_rebuild_tensor_v2\n((U\7storagectorch\nFloatStorage\nU\0010U\3cpuK\2tQ" +
         view + "\x89NtR";
}

TEST(ArrayFileTest, TellsFormatsByContent) {
  for (const auto& [name, container, key] :
       {std::tuple{"fp32.npy", Container::kNpy, ""},
        {"comfy.latent", Container::kSafetensors, "latent_tensor"},
        {"arrays.npz", Container::kNpz, "arr_0"},
        {"bare.pt", Container::kTorch, ""},
        {"repacked.pt", Container::kTorch, ""},
        {"no_crc.pt", Container::kTorch, ""}}) {
    SCOPED_TRACE(name);
    const std::string bytes = ReadFile(Fixture(name));
    const ArrayFile file = ParseArrayFile(bytes).value();
    EXPECT_EQ(file.container, container);
    EXPECT_EQ(file.arrays.at(key).Floats(), FixtureValues());
  }
  EXPECT_THAT(ParseArrayFile(ReadFile(Fixture("every_type.safetensors"))).value().metadata,
              ElementsAre(Pair("format", "pt")));
  EXPECT_THAT(ParseArrayFile("GGUF version 3"), Invalid("a GGUF file"));
  EXPECT_THAT(ParseArrayFile("GIF89a, a picture"), Invalid("neither", "GIF89a"));
  EXPECT_THAT(ParseArrayFile("\x80\2]K\1aK\2a."), Invalid("plain pickle"));
}

TEST(ArrayFileTest, WidensEveryFp8ValueAsTorchDoes) {
  for (const char* name : {"fp8.pt", "fp8.safetensors"}) {
    const std::string bytes = ReadFile(Fixture(name));
    const NamedArrays arrays = ParseArrayFile(bytes).value().arrays;
    for (const std::string kind : {"e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz"}) {
      EXPECT_THAT(
          arrays.at(kind).Floats(),
          testing::Pointwise(testing::NanSensitiveFloatEq(), arrays.at(kind + ".widened").Floats()))
          << name << " " << kind;
    }
  }
}

TEST(TorchTest, ReadsEveryTypeViewAndNesting) {
  for (const char* name : {"nested.pt", "protocol5.pt", "legacy.pt"}) {
    SCOPED_TRACE(name);
    const std::string bytes = ReadFile(Fixture(name));
    const NamedArrays arrays = ParseArrayFile(bytes).value().arrays;
    EXPECT_EQ(arrays.size(), 13);
    for (const char* key :
         {"samples", "types.0", "types.1", "types.2", "state_dict.decoder.x", "views.channels_last",
          "views.reversed", "views.cropped", "views.offset", "7.0.0"}) {
      EXPECT_THAT(arrays.at(key).shape, ElementsAre(1, 2, 3, 4, 5)) << key;
      EXPECT_EQ(arrays.at(key).Floats(), FixtureValues()) << key;
    }
    EXPECT_EQ(arrays.at("types.0").dtype, DType::kBf16);
    EXPECT_EQ(arrays.at("types.3").dtype, std::nullopt);
    EXPECT_EQ(arrays.at("types.3").type_name, "uint8");
    EXPECT_THAT(arrays.at("expanded").Floats(), ElementsAre(0, 0, 0, 5, 5, 5));
    EXPECT_THAT(arrays.at("empty").shape, ElementsAre(0, 3));
    const auto wanted = [](std::string_view key) { return key == "samples"; };
    EXPECT_THAT(ParseArrayFile(bytes, wanted).value().arrays, ElementsAre(Key("samples")));
  }
}

TEST(NpzTest, ReadsEachArrayOfACompressedFile) {
  std::string bytes = ReadFile(Fixture("compressed.npz"));
  const NamedArrays arrays = ParseArrayFile(bytes).value().arrays;
  EXPECT_THAT(arrays, ElementsAre(Key("big_endian"), Key("latents"), Key("objects"), Key("size")));
  EXPECT_EQ(arrays.at("latents").Floats(), FixtureValues());
  EXPECT_EQ(arrays.at("big_endian").Floats(), FixtureValues());
  EXPECT_EQ(arrays.at("objects").dtype, std::nullopt);
  // The zip directory claims 2 GiB for an array.
  bytes.at(bytes.rfind("latents.npy") - 19) = 0x7f;
  EXPECT_THAT(ParseArrayFile(bytes), Invalid("unpacks to more than"));
}

TEST(TorchTest, PassesOverForeignObjects) {
  for (const char* name : {"foreign.pt", "foreign_protocol5.pt"}) {
    const std::string bytes = ReadFile(Fixture(name));
    const NamedArrays arrays = ParseArrayFile(bytes).value().arrays;
    EXPECT_THAT(arrays, ElementsAre(Key("defaults.x"), Key("deque.0"), Key("samples")));
    for (const auto& [key, array] : arrays) EXPECT_EQ(array.Floats(), FixtureValues()) << key;
  }
  EXPECT_THAT(ParseArrayFile(ReadFile(Fixture("module.pt"))), Invalid("Linear", "state_dict()"));
}

TEST(TorchTest, RunsNothing) {
  const std::string mark = test_util::NewFolder() / "ran";
  const std::string command = "touch " + mark;
  const std::string call = "cposix\nsystem\nT"s + static_cast<char>(command.size()) +
                           static_cast<char>(command.size() >> 8) + "\0\0"s + command + "\x85R";
  const std::string file = Legacy(Tensor("K\1))") + call + "\x86");
  EXPECT_THAT(ParseArrayFile(file).value().arrays, ElementsAre(Key("0")));
  EXPECT_FALSE(std::filesystem::exists(mark));
  EXPECT_THAT(ParseArrayFile(Legacy("(ios\nsystem\n")), Invalid("opcode 0x69"));
}

TEST(TorchTest, RefusesEveryTruncationAndAFlippedBit) {
  for (const char* name : {"bare.pt", "legacy.pt", "arrays.npz"}) {
    const std::string file = ReadFile(Fixture(name));
    for (size_t size = 16; size < file.size(); size += 7) {
      ASSERT_THAT(ParseArrayFile(file.substr(0, size)), Invalid("truncated")) << name << size;
    }
  }
  std::string file = ReadFile(Fixture("bare.pt"));
  file.at(file.find("\x80\x3f\0\x40\x40\x40"s)) ^= 1;  // The values 1, 2 and 3.
  EXPECT_THAT(ParseArrayFile(file), Invalid("data/0", "CRC"));
}

TEST(TorchTest, KeepsViewsWithinTheirStorage) {
  const std::string valid = Legacy(Tensor("K\1K\1\x85K\1\x85"));
  EXPECT_THAT(ParseArrayFile(valid).value().arrays.at("").Floats(), ElementsAre(2));
  EXPECT_THAT(ParseArrayFile(Legacy(Tensor("K\1K\2\x85K\1\x85"))), Invalid("passes the end"));
  EXPECT_THAT(ParseArrayFile(Legacy(Tensor("K\1K\5\x85\x8a\x08\0\0\0\0\0\0\0\x40\x85"s))),
              Invalid("passes the end"));  // 4 * 2^62 wraps to 0.
  EXPECT_THAT(ParseArrayFile(Legacy(Tensor("K\1K\2\x85J\xff\xff\xff\xff\x85"))),
              Invalid("malformed"));
  EXPECT_THAT(ParseArrayFile(ReadFile(Fixture("negated.pt"))), Invalid("resolve_neg"));
}

TEST(TorchTest, BoundsWhatASmallFileUnpacksTo) {
  EXPECT_THAT(ParseArrayFile(ReadFile(Fixture("vast.pt"))), Invalid("unpacks to more than"));
  // The zip directory claims 2 GiB for the storage.
  std::string bomb = ReadFile(Fixture("repacked.pt"));
  bomb.at(bomb.rfind("archive/data/0") - 19) = 0x7f;
  EXPECT_THAT(ParseArrayFile(bomb), Invalid("unpacks to more than"));

  const std::string tensor = Tensor("K\1))");
  EXPECT_THAT(ParseArrayFile(Legacy("]q\1h\1a" + tensor + "a")), Invalid("nested more than"));
  std::string doubling = tensor + "0N";
  for (int i = 0; i < 30; ++i) doubling += "q\1h\1\x86";
  EXPECT_THAT(ParseArrayFile(Legacy(doubling)), Invalid("unpacks to more than"));
}

TEST(TorchTest, RefusesTwoTensorsOfOneName) {
  const std::string tensor = Tensor("K\1))");
  EXPECT_THAT(ParseArrayFile(Legacy("}(U\3x.0" + tensor + "U\1x" + tensor + "\x85u")),
              Invalid("two tensors are named \"x.0\""));
}

}  // namespace
}  // namespace vaestream
