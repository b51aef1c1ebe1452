#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <future>

#include "cli/frame_writer.h"
#include "cli/staged_output.h"
#include "formats/test_util.h"

namespace vaestream::cli {
namespace {

namespace fs = std::filesystem;
using ::absl::StatusCode;
using ::absl_testing::IsOk;
using test_util::Fails;
using test_util::Invalid;
using test_util::Names;
using test_util::ReadFile;
using test_util::WriteFile;
using ::testing::ElementsAre;
using ::testing::IsEmpty;

// What a shell command prints.
std::string Capture(const std::string& command) {
  std::FILE* pipe = popen(command.c_str(), "r");  // NOLINT(bugprone-command-processor)
  std::string output;
  for (int c = 0; (c = std::fgetc(pipe)) != EOF;) output += static_cast<char>(c);
  EXPECT_EQ(pclose(pipe), 0) << command;
  return output;
}

std::string Ramp(size_t size, int start) {
  std::string bytes(size, '\0');
  for (char& byte : bytes) byte = static_cast<char>(start++);
  return bytes;
}

void WriteAll(FrameWriter& writer, const Video& video, const std::vector<std::string>& frames) {
  ASSERT_THAT(writer.Start(video), IsOk());
  for (const std::string& frame : frames) ASSERT_THAT(writer.Write(frame), IsOk());
  ASSERT_THAT(writer.Finish(), IsOk());
}

constexpr size_t kPixels = size_t{32} * 48;

// A red, a green and a blue frame in yuv420p, by BT.709. BT.601 has a Y of 81, 145 and 41.
std::vector<std::string> Primaries() {
  std::vector<std::string> frames;
  for (const auto& [y, cb, cr] : {std::tuple(63, 102, 240), {173, 42, 26}, {32, 240, 118}}) {
    frames.push_back(std::string(kPixels, static_cast<char>(y)) +
                     std::string(kPixels / 4, static_cast<char>(cb)) +
                     std::string(kPixels / 4, static_cast<char>(cr)));
  }
  return frames;
}

void ExpectPrimaries(const std::string& rgb) {
  ASSERT_EQ(rgb.size(), 3 * kPixels * 3);
  for (size_t i = 0; i < rgb.size(); ++i) {
    ASSERT_NEAR(static_cast<uint8_t>(rgb[i]), i % 3 == i / (3 * kPixels) ? 255 : 0, 4) << i;
  }
}

class OutputTest : public testing::Test {
 protected:
  ~OutputTest() override { setenv("PATH", path_.c_str(), 1); }

  absl::StatusOr<std::unique_ptr<StagedOutput>> Stage(const std::string& name) const {
    return StagedOutput::Create(folder_ / name, folder_ / "input.npy");
  }

  // A started writer whose ffmpeg is a shell script.
  std::unique_ptr<FrameWriter> StartWithFakeFfmpeg(const std::string& script) const {
    WriteFile(folder_ / "ffmpeg", "#!/bin/sh\n" + script);
    fs::permissions(folder_ / "ffmpeg", fs::perms::owner_all);
    setenv("PATH", (folder_.string() + ":" + path_).c_str(), 1);
    auto writer = NewMp4Writer(folder_ / "out").value();
    EXPECT_THAT(writer->Start({1024, 2048}), IsOk());
    return writer;
  }

  const fs::path folder_ = test_util::NewFolder();
  const std::string path_ = std::getenv("PATH");
  const std::string large_frame_ = std::string(3 << 20, 'x');
};

TEST_F(OutputTest, TheNameChoosesTheKind) {
  fs::create_directory(folder_ / "folder.mp4");
  EXPECT_EQ(Stage("a.npy").value()->kind(), OutputKind::kNpy);
  EXPECT_EQ(Stage("a.MP4").value()->kind(), OutputKind::kMp4);
  EXPECT_EQ(Stage("a.y4m").value()->kind(), OutputKind::kY4m);
  for (const char* name : {"a", "a/", "a.npy/", "folder.mp4"}) {
    EXPECT_EQ(Stage(name).value()->kind(), OutputKind::kFolder) << name;
  }
  EXPECT_THAT(Stage("a.gif"), Invalid("a.gif: ", ".mp4"));
  EXPECT_THAT(Stage("absent/a.npy"), Fails(StatusCode::kNotFound, "cannot write in"));
  EXPECT_THAT(Names(folder_), ElementsAre("folder.mp4"));
  EXPECT_THAT(Names(folder_ / "folder.mp4"), IsEmpty());
}

TEST_F(OutputTest, RefusesToDestroyAnything) {
  WriteFile(folder_ / "input.npy", "latents");
  WriteFile(folder_ / "notes", "notes");
  fs::create_symlink("input.npy", folder_ / "link.npy");
  ASSERT_EQ(mkfifo((folder_ / "pipe.mp4").c_str(), 0600), 0);
  EXPECT_THAT(Stage("./input.npy"), Invalid("is the input"));
  EXPECT_THAT(Stage("link.npy"), Invalid("is the input"));
  EXPECT_THAT(Stage("."), Fails(StatusCode::kFailedPrecondition, "not empty"));
  for (const char* name : {"notes", "notes/"}) {
    EXPECT_THAT(Stage(name), Fails(StatusCode::kFailedPrecondition, "not a folder"));
  }
  EXPECT_THAT(Stage("pipe.mp4"), Fails(StatusCode::kFailedPrecondition, "not a regular file"));
}

TEST_F(OutputTest, OnlyCommitReplacesAFileAndItKeepsALink) {
  WriteFile(folder_ / "a.npy", "old");
  fs::create_symlink("a.npy", folder_ / "link.npy");
  for (const bool commit : {false, true}) {
    auto output = Stage("link.npy").value();
    WriteFile(output->path(), "new");
    EXPECT_THAT(commit ? output->Commit() : absl::OkStatus(), IsOk());
    output.reset();
    EXPECT_EQ(ReadFile(folder_ / "a.npy"), commit ? "new" : "old");
    EXPECT_THAT(Names(folder_), ElementsAre("a.npy", "link.npy"));
  }
}

TEST_F(OutputTest, CommitsAFolderUnlessAFileHasAppearedInIt) {
  for (const bool exists : {false, true}) {
    for (const bool intruder : {false, true}) {
      fs::remove_all(folder_ / "a");
      if (exists) fs::create_directory(folder_ / "a");
      auto output = Stage("a/").value();
      fs::create_directory(output->path());
      WriteFile(output->path() / "frame", "ours");
      if (intruder) {
        fs::create_directory(folder_ / "a");
        WriteFile(folder_ / "a/frame", "theirs");
      }
      EXPECT_EQ(output->Commit().ok(), !intruder);
      output.reset();
      EXPECT_EQ(ReadFile(folder_ / "a/frame"), intruder ? "theirs" : "ours");
      EXPECT_THAT(Names(folder_), ElementsAre("a"));
      EXPECT_THAT(Names(folder_ / "a"), ElementsAre("frame"));
    }
  }
}

TEST_F(OutputTest, NpyIsWhatNumpyWrites) {
  WriteAll(*NewNpyWriter(folder_ / "out"), {2, 3}, {Ramp(18, 0), Ramp(18, 18)});
  EXPECT_EQ(ReadFile(folder_ / "out"), ReadFile(test_util::Fixture("uint8.npy")));
}

TEST_F(OutputTest, PngsAreLossless) {
  const std::vector<std::string> frames = {Ramp(105, 0), Ramp(105, 200)};
  WriteAll(*NewPngWriter(folder_ / "out"), {5, 7}, frames);
  EXPECT_THAT(Names(folder_ / "out"), ElementsAre("frame_00000.png", "frame_00001.png"));
  const std::string input = " -v error -i " + (folder_ / "out/frame_%05d.png").string();
  EXPECT_EQ(Capture("$FFPROBE" + input + " -show_entries stream=width,height -of csv"),
            "stream,7,5\n");
  EXPECT_EQ(Capture("$FFMPEG" + input + " -f rawvideo -pix_fmt rgb24 -"), frames[0] + frames[1]);
}

TEST_F(OutputTest, Mp4IsBt709UnderAnyName) {
  const fs::path programs = fs::absolute(std::getenv("FFMPEG")).parent_path();
  setenv("PATH", programs.c_str(), 1);
  const fs::path before = fs::current_path();
  fs::current_path(folder_);
  WriteAll(*NewMp4Writer("-a: b%d").value(), {32, 48, {30000, 1001}}, Primaries());
  fs::current_path(before);

  const std::string input = " -v error -i '" + (folder_ / "-a: b%d").string() + "'";
  EXPECT_EQ(
      Capture("$FFPROBE" + input +
              " -of csv -show_entries stream=codec_name,width,height,pix_fmt,color_range,"
              "color_space,color_transfer,color_primaries,chroma_location,r_frame_rate,nb_frames"),
      "stream,h264,48,32,yuv420p,tv,bt709,bt709,bt709,left,30000/1001,3\n");
  ExpectPrimaries(Capture("$FFMPEG" + input + " -f rawvideo -pix_fmt rgb24 -"));
}

TEST_F(OutputTest, FfmpegReadsY4m) {
  WriteAll(*NewY4mWriter(folder_ / "out"), {32, 48, {25, 2}}, Primaries());
  const std::string input = " -v error -i " + (folder_ / "out").string();
  EXPECT_EQ(Capture("$FFPROBE" + input +
                    " -of csv -show_entries "
                    "stream=width,height,pix_fmt,color_range,chroma_location,r_frame_rate"),
            "stream,48,32,yuv420p,tv,left,25/2\n");
  ExpectPrimaries(
      Capture("$FFMPEG" + input + " -vf setparams=colorspace=bt709 -f rawvideo -pix_fmt rgb24 -"));
}

TEST_F(OutputTest, Y4mNoticesAPlayerThatPausesOrQuits) {
  const auto previous = std::signal(SIGPIPE, SIG_IGN);
  for (const bool quits : {false, true}) {
    int ends[2];
    ASSERT_EQ(pipe(ends), 0);
    const auto writer = NewY4mWriter(ends[1]);
    ASSERT_THAT(writer->Start({1024, 2048}), IsOk());
    auto written = std::async(std::launch::async, [&] { return writer->Write(large_frame_); });
    EXPECT_EQ(written.wait_for(std::chrono::milliseconds(100)), std::future_status::timeout);
    quits ? void(close(std::exchange(ends[0], -1))) : writer->Cancel();
    EXPECT_THAT(written.get().message(), testing::HasSubstr(quits ? "Broken pipe" : "cancelled"));
    for (const int end : ends) close(end);
  }
  std::signal(SIGPIPE, previous);
}

TEST(FrameRateTest, ReadsDecimalsAndRatios) {
  EXPECT_EQ(ParseFrameRate("24"), (FrameRate{24, 1}));
  EXPECT_EQ(ParseFrameRate("12.5"), (FrameRate{25, 2}));
  EXPECT_EQ(ParseFrameRate("60000/2002"), (FrameRate{30000, 1001}));
  for (const char* text : {"", "0", "-1", "nan", "1e9", "1/0", "0/1", "-1/-1", "1.5/2", "fast"}) {
    EXPECT_FALSE(ParseFrameRate(text).has_value()) << text;
  }
}

TEST_F(OutputTest, ReportsAnFfmpegThatIsMissingOrFails) {
  setenv("PATH", folder_.c_str(), 1);
  EXPECT_THAT(NewMp4Writer(folder_ / "out"), Fails(StatusCode::kNotFound, "not on PATH"));
  EXPECT_THAT(StartWithFakeFfmpeg("echo no libx264 >&2; exit 3")->Write(large_frame_),
              Fails(StatusCode::kInternal, "status 3: no libx264"));
  EXPECT_THAT(StartWithFakeFfmpeg("exit 0")->Write(large_frame_),
              Fails(StatusCode::kInternal, "before the last frame"));
  EXPECT_THAT(StartWithFakeFfmpeg("cat; exit 1")->Finish(),
              Fails(StatusCode::kInternal, "status 1"));
}

TEST_F(OutputTest, CancelStopsAnFfmpegThatHangs) {
  const auto writer = StartWithFakeFfmpeg("exec sleep 100");
  auto written = std::async(std::launch::async, [&] { return writer->Write(large_frame_); });
  EXPECT_EQ(written.wait_for(std::chrono::milliseconds(100)), std::future_status::timeout);
  writer->Cancel();
  EXPECT_THAT(written.get(), Fails(StatusCode::kInternal, "killed"));
}

}  // namespace
}  // namespace vaestream::cli
