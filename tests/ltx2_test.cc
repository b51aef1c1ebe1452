// LTX-2's decoders at full size, which only a GPU runs in good time. The Python package's
// ltx2_test.py has narrow ones for the CPU.
#include <atomic>

#include "client/resuming_session.h"
#include "tests/test_util/harness.h"

namespace vaestream {
namespace {

constexpr int kLtx2Channels = 128;
constexpr const char* kModels[] = {"synthetic:ltx2.5", "synthetic:ltx2.5-diffusion"};

class Ltx2Test : public ServerTest {
 protected:
  static v1::Open Opening(const Clip& clip) {
    v1::Open open = clip.Open(v1::PIXEL_FORMAT_RGB8);
    open.set_seed(7);
    return open;
  }

  Frames DecodeFrom(const Clip& clip, int wanted) const {
    v1::Open open = Opening(clip);
    open.set_first_latent(std::max(0, wanted - decoder_->schedule().history()));
    open.set_first_wanted_latent(wanted);
    return Decode(clip, open, std::vector(clip.latents, 1));
  }

  // Waits in `interrupt` after each of three chunks, the last of which ends the clip.
  Frames DecodeInterrupted(const Clip& clip, const std::function<void()>& interrupt) {
    Frames frames;
    std::atomic<int> done = 0;
    const auto on_frame = [&](const client::Frame& frame) {
      frames.emplace_back(frame.data);
      return absl::OkStatus();
    };
    const auto session = Must(client::ResumingSession::Open(
        Must(client::Replicas::Create(server_->address(), {})), Opening(clip),
        {on_frame, [&](const v1::ChunkDone& chunk) { done += chunk.latents(); }}));
    for (const int end : {2, clip.latents - 4, clip.latents}) {
      EXPECT_THAT(
          session->Send(v1::DATA_TYPE_FLOAT32, v1::LAYOUT_CTHW, clip.Bytes(done, end - done)),
          IsOk());
      EXPECT_TRUE(Eventually([&] { return done == end; }));
      interrupt();
    }
    EXPECT_THAT(session->Finish(), IsOk());
    return frames;
  }
};

TEST_P(Ltx2Test, NoInterruptionChangesAByte) {
  const Clip clip = Clip::Seeded(1, 46, {7, 9}, kLtx2Channels);
  for (const char* model : kModels) {
    SCOPED_TRACE(model);
    options_.limits = {};
    Serve(Must(LoadModel(model)));
    EXPECT_EQ(Decode(clip.First(1)).size(), 1);
    EXPECT_EQ(Decode(clip.First(2)).size(), 9);
    const Frames whole = Decode(clip, Opening(clip));
    EXPECT_TRUE(Decode(clip, Opening(clip), {1, 1, 5, 17}) == whole);
    EXPECT_TRUE(DecodeFrom(clip, 44) == Frames(whole.end() - 16, whole.end()));
    options_.listen = server_->address();
    options_.limits.park_time = absl::Milliseconds(50);
    EXPECT_TRUE(DecodeInterrupted(clip, [&] { Restart(); }) == whole);
    const auto park = [&] {
      EXPECT_TRUE(Eventually([&] { return server_->stats().parked == 1; }));
    };
    EXPECT_TRUE(DecodeInterrupted(clip, park) == whole);
  }
}

// The clip's last stage has more than 2^32 values in all.
TEST_P(Ltx2Test, ALongLargeClipEndsAsAResumedOneDoes) {
  Serve(Must(LoadModel(kModels[0])));
  const Clip clip = Clip::Seeded(2, 48, {32, 48}, kLtx2Channels);
  const Frames whole = DecodeFrom(clip, 0);
  EXPECT_TRUE(DecodeFrom(clip, 46) == Frames(whole.end() - 16, whole.end()));
}

// This is for compute-sanitizer. 1216x832 is where another decoder's kernel reads out of bounds.
TEST_P(Ltx2Test, SizesThatNoTileDivides) {
  for (const char* model : kModels) {
    Serve(Must(LoadModel(model)));
    for (const Extent latent : {Extent{7, 7}, {11, 9}, {26, 38}}) {
      const Clip clip = Clip::Seeded(3, 1, latent, kLtx2Channels);
      EXPECT_THAT(Decode(clip, Opening(clip)),
                  testing::ElementsAre(testing::SizeIs(latent.Scaled(32).pixels() * 3)));
    }
  }
}

VAESTREAM_ON_GPU_TARGETS(Ltx2Test);

}  // namespace
}  // namespace vaestream
