#include "cli/decode_command.h"

#include <sys/resource.h>

#include <csignal>

#include "absl/strings/str_cat.h"
#include "client/test_util/fake_server.h"
#include "formats/npy.h"
#include "formats/test_util.h"

namespace vaestream::cli {
namespace {

using ::absl::StatusCode;
using ::absl_testing::IsOk;
using test_util::Fails;
using test_util::Fixture;
using test_util::Hear;
using test_util::Invalid;
using test_util::Names;
using test_util::ReadFile;
using test_util::Say;
using test_util::Stream;
using ::testing::ElementsAre;

class DecodeCommandTest : public testing::Test {
 protected:
  DecodeCommandTest() { test_util::WriteFile(options_.output.name, "old"); }

  // A model of 2 channels, whose frames are 2x1 and filled with 'a' plus their index.
  grpc::Status Serve(Stream& stream) {
    open_ = Hear(stream).open();
    if (open_.channels() != 2) return {grpc::INVALID_ARGUMENT, "the model takes 2 channels"};
    Say(stream, opened_);
    int frame = 0;
    for (v1::DecodeRequest request; stream.Read(&request);) {
      const v1::Chunk& chunk = chunks_.emplace_back(request.chunk());
      for (; frame <= 4 * (chunk.first_latent() + chunk.latents() - 1); ++frame) {
        Say(stream, absl::StrCat("frame_part {frame: ", frame, " data: '",
                                 std::string(6, static_cast<char>('a' + frame)), "'}"));
      }
      Say(stream, absl::StrCat("chunk_done {first_latent: ", chunk.first_latent(),
                               " latents: ", chunk.latents(), "}"));
      if (const grpc::Status status = after_chunk_(); !status.ok()) return status;
    }
    return grpc::Status::OK;
  }

  absl::Status Decode() {
    const test_util::FakeServer server([this](Stream& stream) { return Serve(stream); });
    return RunDecode(options_, [&] { return server.address(); });
  }

  void ExpectFolderUntouched() const {
    EXPECT_THAT(Names(folder_), ElementsAre("out.npy"));
    EXPECT_EQ(ReadFile(folder_ / "out.npy"), "old");
  }

  // Points the options at fp16 zeros.
  void UseZeros(const std::vector<int64_t>& shape) {
    options_.latents = test_util::NewFolder() / "zeros.npy";
    const std::string header = NpyHeader("<f2", shape);
    test_util::WriteFile(options_.latents, header);
    std::filesystem::resize_file(options_.latents, header.size() + CheckedBytes(shape, 2).value());
  }

  const std::filesystem::path folder_ = test_util::NewFolder();
  DecodeOptions options_{.latents = Fixture("comfy.latent"),
                         .output = {.name = folder_ / "out.npy"},
                         .model_name = "fake",
                         .space = v1::LATENT_SPACE_RAW,
                         .chunk = 2,
                         .resume_seconds = 0};
  std::function<grpc::Status()> after_chunk_ = [] { return grpc::Status::OK; };
  std::string opened_ =
      "opened {frame_height: 1 frame_width: 2 frame_bytes: 6 model {temporal_stride: 4}}";
  v1::Open open_;
  std::vector<v1::Chunk> chunks_;
};

TEST_F(DecodeCommandTest, StreamsAFileInChunks) {
  ASSERT_THAT(Decode(), IsOk());
  EXPECT_EQ(open_.model(), "fake");
  EXPECT_EQ(std::pair(open_.height(), open_.width()), std::pair(4U, 5U));
  EXPECT_EQ(open_.space(), v1::LATENT_SPACE_RAW);
  EXPECT_EQ(open_.format(), v1::PIXEL_FORMAT_RGB8);
  ASSERT_EQ(chunks_.size(), 2);
  EXPECT_EQ(chunks_[0].dtype(), v1::DATA_TYPE_BFLOAT16);
  EXPECT_EQ(chunks_[0].layout(), v1::LAYOUT_TCHW);
  EXPECT_EQ((Array{.dtype = DType::kBf16, .data = chunks_[1].data()}.Floats()[20]), 100);

  const std::string file = ReadFile(options_.output.name);
  const Array frames = ParseNpy(file).value();
  EXPECT_THAT(frames.shape, ElementsAre(9, 1, 2, 3));
  EXPECT_EQ(frames.data, "aaaaaabbbbbbccccccddddddeeeeeeffffffgggggghhhhhhiiiiii");
  EXPECT_THAT(Names(folder_), ElementsAre("out.npy"));
}

TEST_F(DecodeCommandTest, OnlyAMarkedComfyUiFileTellsItsSpace) {
  options_.space = v1::LATENT_SPACE_NORMALIZED;
  ASSERT_THAT(Decode(), IsOk());
  EXPECT_EQ(open_.space(), v1::LATENT_SPACE_NORMALIZED);
  options_.space = v1::LATENT_SPACE_UNSPECIFIED;
  ASSERT_THAT(Decode(), IsOk());
  EXPECT_EQ(open_.space(), v1::LATENT_SPACE_RAW);
  options_.latents = "cli/testdata/same/unmarked.latent";
  EXPECT_THAT(Decode(), Invalid("latent_format_version_0", "--space raw"));
  options_.latents = Fixture("fp16.npy");
  EXPECT_THAT(Decode(), Invalid("fp16.npy: the file does not tell", "--space normalized"));
}

TEST_F(DecodeCommandTest, KeepsMessagesUnder32MiB) {
  UseZeros({2, 4, 2048, 1024});  // 8 MiB a latent.
  options_.chunk = 100;
  ASSERT_THAT(Decode(), IsOk());
  EXPECT_EQ(chunks_.at(0).latents(), 3);
  UseZeros({2, 1, 4096, 2048});
  EXPECT_THAT(Decode(), Invalid("one latent of [2,4096,2048]"));
}

TEST_F(DecodeCommandTest, TheServersModelSettlesTheLayout) {
  options_.latents = Fixture("btchw.npy");
  ASSERT_THAT(Decode(), IsOk());
  EXPECT_EQ((Array{.dtype = DType::kFp32, .data = chunks_.at(1).data()}.Floats()[20]), 100);
}

TEST_F(DecodeCommandTest, SuggestsTheLayoutOnlyIfItWouldFit) {
  UseZeros({1, 16, 2, 1, 1});
  EXPECT_THAT(Decode(),
              Invalid("zeros.npy: ", "takes 2 channels", "read as bcthw", "--layout btchw"));
  UseZeros({3, 5, 1, 1});
  EXPECT_EQ(
      Decode().message(),
      options_.latents + ": the model takes 2 channels. The shape [3,5,1,1] was read as cthw");
  ExpectFolderUntouched();
}

TEST_F(DecodeCommandTest, ChecksItsOptionsBeforeAskingForAServer) {
  const auto run = [&] { return RunDecode(options_, [] { return absl::AbortedError("asked"); }); };
  EXPECT_THAT(run(), Fails(StatusCode::kAborted, "asked"));
  options_.from_latent = 3;
  EXPECT_THAT(run(), Invalid("--from-latent is 3", "0 to 2"));
  options_.from_latent = 0;
  options_.output.name = folder_ / "out.gif";
  EXPECT_THAT(run(), Invalid(".gif"));
  options_.output = {.name = folder_ / "out.npy", .jpeg = true};
  EXPECT_THAT(run(), Invalid("--jpeg", "not a folder"));
  options_.output = {.name = folder_ / "frames", .fps = FrameRate{24}};
  EXPECT_THAT(run(), Invalid("leave out --fps"));
  options_.latents = Fixture("uint8.npy");
  EXPECT_THAT(run(), Invalid("uint8.npy"));
  options_.chunk = 0;
  EXPECT_THAT(run(), Invalid("--chunk is 0"));
  ExpectFolderUntouched();
}

TEST_F(DecodeCommandTest, AVideoHasItsArchitecturesFrameRate) {
  options_.output.name = folder_ / "out.y4m";
  for (const auto& [architecture, rate] : {std::pair("wan2.1", 16), {"wan2.2", 24}}) {
    opened_ = absl::StrCat(
        "opened {frame_height: 2 frame_width: 2 frame_bytes: 6 "
        "model {temporal_stride: 4 architecture: '",
        architecture, "'}}");
    ASSERT_THAT(Decode(), IsOk());
    EXPECT_EQ(open_.format(), v1::PIXEL_FORMAT_YUV420P);
    EXPECT_THAT(ReadFile(options_.output.name),
                testing::StartsWith(absl::StrCat("YUV4MPEG2 W2 H2 F", rate, ":1 ")));
  }
}

TEST_F(DecodeCommandTest, RefusesFramesOfAnotherFormat) {
  options_.output = {.name = folder_ / "out.y4m"};
  EXPECT_THAT(Decode(), Fails(StatusCode::kInternal, "6 bytes", "not PIXEL_FORMAT_YUV420P"));
  options_.output = {.name = folder_ / "frames", .jpeg = true, .jpeg_quality = 7};
  EXPECT_THAT(Decode(), Fails(StatusCode::kInternal, "not PIXEL_FORMAT_JPEG"));
  EXPECT_EQ(open_.jpeg_quality(), 7);
  ExpectFolderUntouched();
}

TEST_F(DecodeCommandTest, AServerErrorLeavesNothing) {
  after_chunk_ = [] { return grpc::Status(grpc::UNAVAILABLE, "draining"); };
  for (const char* name : {"out.npy", "frames"}) {
    options_.output.name = folder_ / name;
    EXPECT_THAT(Decode(), Fails(StatusCode::kUnavailable, "server 127.0.0.1:", "draining"));
    ExpectFolderUntouched();
  }
}

TEST_F(DecodeCommandTest, AnInputThatIsRewrittenMeanwhileLeavesNothing) {
  options_.chunk = 1;
  for (const bool shorter : {true, false}) {
    UseZeros({2, 6, 2048, 1024});  // More than the client reads ahead.
    const uintmax_t size = std::filesystem::file_size(options_.latents);
    after_chunk_ = [&] {
      std::filesystem::resize_file(options_.latents, 0);
      if (!shorter) std::filesystem::resize_file(options_.latents, size);
      return grpc::Status::OK;
    };
    EXPECT_THAT(Decode(), Fails(StatusCode::kAborted, "zeros.npy: ", "changed"));
    ExpectFolderUntouched();
  }
}

TEST_F(DecodeCommandTest, AWriteErrorLeavesNothing) {
  for (const char* name : {"out.npy", "frames"}) {
    options_.output.name = folder_ / name;
    rlimit before{};
    getrlimit(RLIMIT_FSIZE, &before);
    const rlimit tiny{.rlim_cur = 16, .rlim_max = before.rlim_max};
    const test_util::FakeServer server([this](Stream& stream) { return Serve(stream); });
    const absl::Status status = RunDecode(options_, [&] {
      setrlimit(RLIMIT_FSIZE, &tiny);
      return server.address();
    });
    setrlimit(RLIMIT_FSIZE, &before);
    EXPECT_THAT(status, Fails(StatusCode::kOutOfRange, name, "File too large"));
    ExpectFolderUntouched();
  }
}

TEST_F(DecodeCommandTest, ASignalWhileTheModelLoadsIsFatalAndFindsNothingToCleanUp) {
  const auto before = std::signal(SIGINT, SIG_DFL);
  const auto load = [&]() -> absl::StatusOr<std::string> {
    EXPECT_EQ(std::signal(SIGINT, SIG_DFL), SIG_DFL);
    ExpectFolderUntouched();
    return absl::NotFoundError("no model");
  };
  EXPECT_THAT(RunDecode(options_, load), Fails(StatusCode::kNotFound, "no model"));
  std::signal(SIGINT, before);
}

TEST_F(DecodeCommandTest, ASignalOnAnotherThreadCancelsAStalledStream) {
  for (const int number : {SIGINT, SIGTERM}) {
    const test_util::FakeServer server([&](Stream& stream) {
      Serve(stream);
      std::raise(number);
      while (stream.Write({})) {
      }
      return grpc::Status::OK;
    });
    EXPECT_THAT(RunDecode(options_, [&] { return server.address(); }),
                Fails(StatusCode::kCancelled, number == SIGINT ? "SIGINT" : "SIGTERM"));
    ExpectFolderUntouched();
  }
}

}  // namespace
}  // namespace vaestream::cli
