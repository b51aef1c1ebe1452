#include <sys/stat.h>

#include <random>

#include "absl/strings/str_cat.h"
#include "formats/json.h"
#include "formats/mapped_file.h"
#include "formats/npy.h"
#include "formats/safetensors.h"
#include "formats/test_util.h"

namespace vaestream {
namespace {

using ::absl_testing::IsOk;
using test_util::Fixture;
using test_util::FixtureValues;
using test_util::Invalid;
using test_util::ReadFile;
using ::testing::ElementsAre;

std::string Npy(const std::string& header, std::string_view data = "") {
  return absl::StrCat(std::string("\x93NUMPY\1\0", 8),
                      std::string{static_cast<char>(header.size()), 0}, header, data);
}

std::string Safetensors(const std::string& header, std::string_view data = "") {
  std::string length(8, '\0');
  length[0] = static_cast<char>(header.size());
  return absl::StrCat(length, header, data);
}

std::vector<int64_t> RandomShape(std::mt19937& random) {
  std::vector<int64_t> shape(random() % 6);
  for (int64_t& extent : shape) extent = static_cast<int64_t>(random() % 5);
  return shape;
}

std::string RandomData(std::mt19937& random, const std::vector<int64_t>& shape, size_t size) {
  for (const int64_t extent : shape) size *= extent;
  std::string data(size, '\0');
  for (char& byte : data) byte = static_cast<char>(random());
  return data;
}

TEST(NpyTest, ReadsWhatNumpyWrote) {
  for (const auto& [name, dtype] : {std::pair{"fp16.npy", DType::kFp16},
                                    {"fp32.npy", DType::kFp32},
                                    {"fp64.npy", DType::kFp64},
                                    {"big_endian.npy", DType::kFp32},
                                    {"version2.npy", DType::kFp32},
                                    {"version3.npy", DType::kFp32}}) {
    SCOPED_TRACE(name);
    const std::string file = ReadFile(Fixture(name));
    const Array array = ParseNpy(file).value();
    EXPECT_EQ(array.dtype, dtype);
    EXPECT_THAT(array.shape, ElementsAre(1, 2, 3, 4, 5));
    EXPECT_FALSE(array.column_major);
    EXPECT_EQ(array.Floats(), FixtureValues());
  }
  EXPECT_TRUE(ParseNpy(ReadFile(Fixture("column_major.npy"))).value().column_major);
  EXPECT_THAT(ParseNpy(ReadFile(Fixture("scalar.npy"))).value().Floats(), ElementsAre(7));
  EXPECT_EQ(ParseNpy(ReadFile(Fixture("uint8.npy"))).value().type_name, "|u1");
}

TEST(NpyTest, WritesTheHeaderThatNumpyDoes) {
  EXPECT_EQ(NpyHeader("|u1", {{2, 2, 3, 3}}), ReadFile(Fixture("uint8.npy")).substr(0, 128));
  EXPECT_EQ(NpyHeader("<f4", {}), ReadFile(Fixture("scalar.npy")).substr(0, 128));
  EXPECT_THAT(NpyHeader("<f4", {{5}}), testing::HasSubstr("'shape': (5,)"));
}

TEST(NpyTest, RefusesEveryTruncationAndSurplus) {
  for (const char* name : {"fp16.npy", "version2.npy", "scalar.npy"}) {
    const std::string file = ReadFile(Fixture(name));
    for (size_t size = 0; size < file.size(); ++size) {
      ASSERT_THAT(ParseNpy(file.substr(0, size)), Invalid(size < 6 ? "not a .npy" : "truncated"));
    }
    EXPECT_THAT(ParseNpy(file + "x"), Invalid("data after"));
  }
}

TEST(NpyTest, RefusesBadHeaders) {
  const std::string start = "{'descr': '<f4', 'fortran_order': False, 'shape': ";
  EXPECT_THAT(ParseNpy(Npy(start + "(1,)}", "1234")), IsOk());
  EXPECT_THAT(ParseNpy(Npy(start + "(x,)}")), Invalid("'shape'"));
  EXPECT_THAT(ParseNpy(Npy(start + "(1,")), Invalid("'shape'"));
  EXPECT_THAT(ParseNpy(Npy(start + "(-1,)}")), Invalid("impossible"));
  EXPECT_THAT(ParseNpy(Npy(start + "(0, 4294967296, 4294967296)}")), Invalid("impossible"));
  EXPECT_THAT(ParseNpy(Npy("{'descr': '<f4', 'shape': ()}")), Invalid("'fortran_order'"));
  EXPECT_THAT(ParseNpy(Npy("{'descr': [('a', '<f4')]}")), Invalid("'descr'"));
  EXPECT_THAT(ParseNpy(Npy(start).replace(6, 1, "\4")), Invalid("version 4"));
}

TEST(NpyTest, RandomArraysRoundTrip) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): failures must repeat.
  for (int i = 0; i < 500; ++i) {
    const std::vector<int64_t> shape = RandomShape(random);
    const std::string data = RandomData(random, shape, 2);
    const std::string file = NpyHeader("<f2", shape) + data;
    const Array array = ParseNpy(file).value();
    ASSERT_EQ(array.shape, shape);
    ASSERT_EQ(array.data, data);
    ASSERT_EQ((array.data.data() - file.data()) % 64, 0);
  }
}

TEST(SafetensorsTest, ReadsWhatTheLibraryWrote) {
  const std::string file = ReadFile(Fixture("every_type.safetensors"));
  const NamedArrays arrays = ParseSafetensors(file).value();
  EXPECT_EQ(arrays.size(), 5);
  for (const DType dtype : {DType::kFp16, DType::kBf16, DType::kFp32, DType::kFp64}) {
    const Array& array = arrays.at(std::string(Name(dtype)));
    EXPECT_EQ(array.dtype, dtype);
    EXPECT_THAT(array.shape, ElementsAre(1, 2, 3, 4, 5));
    EXPECT_EQ(array.Floats(), FixtureValues());
  }
  EXPECT_EQ(arrays.at("int64").dtype, std::nullopt);
  EXPECT_EQ(arrays.at("int64").type_name, "I64");
}

TEST(SafetensorsTest, WritesTheTableAndDataThatTheLibraryDoes) {
  const std::string theirs = ReadFile(Fixture("comfy.latent"));
  const std::string ours = SerializeSafetensors(ParseSafetensors(theirs).value());
  ASSERT_EQ(ours.size(), theirs.size());
  const size_t data = theirs.size() - 240;
  EXPECT_EQ(ours.substr(0, 8), theirs.substr(0, 8));
  EXPECT_EQ(nlohmann::json::parse(ours.substr(8, data - 8)),
            nlohmann::json::parse(theirs.substr(8, data - 8)));
  EXPECT_EQ(ours.substr(data), theirs.substr(data));
}

TEST(SafetensorsTest, RefusesEveryTruncation) {
  const std::string file = ReadFile(Fixture("every_type.safetensors"));
  for (size_t size = 0; size < file.size(); ++size) {
    ASSERT_THAT(ParseSafetensors(file.substr(0, size)), Invalid("truncated")) << size;
  }
}

TEST(SafetensorsTest, RefusesBadEntriesByName) {
  for (const std::string entry : {
           R"({"dtype":"F32","shape":[2],"data_offsets":[0,4]})",
           R"({"dtype":"F32","shape":[-1],"data_offsets":[0,4]})",
           R"({"dtype":"F32","shape":[1.0],"data_offsets":[0,4]})",
           R"({"dtype":"F32","shape":[4611686018427387905],"data_offsets":[0,4]})",
           R"({"dtype":"F32","shape":[1],"data_offsets":[4,0]})",
           R"({"dtype":"F32","shape":[1],"data_offsets":[4]})",
           R"({"dtype":32,"shape":[1],"data_offsets":[0,4]})",
           R"({"shape":[1],"data_offsets":[0,4]})",
           "7",
       }) {
    EXPECT_THAT(ParseSafetensors(Safetensors(R"({"z":)" + entry + "}", "1234")), Invalid("\"z\""))
        << entry;
  }
  EXPECT_THAT(ParseSafetensors("version https://git-lfs.github.com/spec/v1"), Invalid("git lfs"));
  const std::string entry = R"({"dtype":"F32","shape":[1],"data_offsets":[0,4]})";
  EXPECT_THAT(ParseSafetensors(Safetensors(R"({"a":)" + entry + R"(,"b":)" + entry + "}", "1234")),
              Invalid("overlap"));
}

TEST(SafetensorsTest, RandomArraysRoundTrip) {
  std::mt19937 random(2);  // NOLINT(bugprone-random-generator-seed): failures must repeat.
  for (int i = 0; i < 200; ++i) {
    std::vector<std::string> data(random() % 5);
    NamedArrays arrays;
    for (std::string& bytes : data) {
      const auto dtype = static_cast<DType>(random() % 4);
      const std::vector<int64_t> shape = RandomShape(random);
      bytes = RandomData(random, shape, ByteSize(dtype));
      arrays[absl::StrCat("a\"é.", random())] = {.dtype = dtype, .shape = shape, .data = bytes};
    }
    const std::string file = SerializeSafetensors(arrays);
    const NamedArrays parsed = ParseSafetensors(file).value();
    ASSERT_EQ(parsed.size(), arrays.size());
    for (const auto& [name, array] : arrays) {
      ASSERT_EQ(parsed.at(name).dtype, array.dtype);
      ASSERT_EQ(parsed.at(name).shape, array.shape);
      ASSERT_EQ(parsed.at(name).data, array.data);
    }
  }
}

TEST(JsonTest, TakesOnlyShallowObjectsWithDistinctKeys) {
  EXPECT_THAT(ParseJsonObject(R"({"a":{"a":1},"b":[{"a":1},{"a":2}]})"), IsOk());
  EXPECT_THAT(ParseJsonObject(R"({"a":{"b":1},"a":2})"), Invalid("repeats the key \"a\""));
  EXPECT_THAT(ParseJsonObject("[]"), Invalid("not an object"));
  EXPECT_THAT(ParseJsonObject("{\n\"a\":}"), Invalid("line 2"));
  EXPECT_THAT(ParseJsonObject(std::string("{}\0x", 4)), Invalid("bad JSON"));
  EXPECT_THAT(
      ParseJsonObject("{\"a\":" + std::string(100000, '[') + std::string(100000, ']') + "}"),
      Invalid("too deeply"));
}

TEST(MappedFileTest, MapsOnlyRegularFiles) {
  const std::filesystem::path folder = test_util::NewFolder();
  test_util::WriteFile(folder / "empty", "");
  ASSERT_EQ(mkfifo((folder / "pipe").c_str(), 0600), 0);
  EXPECT_EQ(MappedFile::Open(Fixture("fp32.npy")).value().bytes(), ReadFile(Fixture("fp32.npy")));
  EXPECT_EQ(MappedFile::Open(folder / "empty").value().bytes(), "");
  EXPECT_THAT(MappedFile::Open(folder / "pipe"), Invalid("pipe: not a regular file"));
  EXPECT_THAT(MappedFile::Open(folder / "absent"),
              test_util::Fails(absl::StatusCode::kNotFound, "absent"));
}

}  // namespace
}  // namespace vaestream
