#include "server/protocol/frame_splitter.h"

#include <random>
#include <string>
#include <vector>

#include "kernels/test_util/targets.h"
#include "server/protocol/jpeg.h"

namespace vaestream {
namespace {

constexpr size_t kPart = FrameSplitter::kPartBytes;

std::string Noise(size_t bytes) {
  std::mt19937 random(1);
  std::string noise(bytes, 0);
  for (char& byte : noise) byte = static_cast<char>(random());
  return noise;
}

struct Joined {
  std::vector<std::string> frames;
  int parts = 0;
};

// Joins the parts of `step` as a client would, checking how each is labelled.
Joined SplitAndJoin(FrameSplitter& splitter, const StepResult& step) {
  Joined joined;
  std::string frame;
  v1::FramePart part;
  for (splitter.Start(step); !splitter.done(); ++joined.parts) {
    CHECK_OK(splitter.Next(part));
    CHECK(!part.data().empty());
    EXPECT_LE(part.data().size(), kPart);
    EXPECT_EQ(part.frame(), step.first_frame + joined.frames.size());
    EXPECT_EQ(part.offset(), frame.size());
    frame += part.data();
    if (frame.size() == part.frame_bytes()) joined.frames.push_back(std::exchange(frame, {}));
  }
  return joined;
}

TEST(FrameSplitterTest, NoPartSpansTwoFramesOrPassesTheLimit) {
  FrameSplitter splitter;
  for (const auto& [bytes, parts] : {std::pair<size_t, int>(1, 1), {kPart, 1}, {kPart + 1, 2}}) {
    const std::string pixels = Noise(2 * bytes);
    const Joined joined = SplitAndJoin(splitter, {.first_frame = 5, .frames = 2, .pixels = pixels});
    EXPECT_EQ(joined.parts, 2 * parts);
    EXPECT_TRUE(joined.frames == std::vector({pixels.substr(0, bytes), pixels.substr(bytes)}));
  }
}

TEST(FrameSplitterTest, AStepWithoutFramesHasNoParts) {
  FrameSplitter splitter;
  EXPECT_EQ(SplitAndJoin(splitter, {}).parts, 0);
}

TEST(FrameSplitterTest, EachFrameBecomesItsOwnJpegWhichMayTakeSeveralParts) {
  constexpr Extent kSize = {768, 1024};
  const size_t bytes = PixelBytes(kSize, PixelFormat::kRgb8);
  const std::string noise = Noise(bytes);
  const std::string grey(bytes, 100);
  const std::string pixels = noise + grey;
  FrameSplitter splitter(kSize, /*jpeg_quality=*/100);
  const Joined joined = SplitAndJoin(splitter, {.frames = 2, .pixels = pixels});
  EXPECT_EQ(joined.parts, 3);
  EXPECT_TRUE(joined.frames == std::vector({Must(EncodeJpeg(noise, kSize, 100)),
                                            Must(EncodeJpeg(grey, kSize, 100))}));
}

}  // namespace
}  // namespace vaestream
