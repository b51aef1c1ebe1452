// Sessions, their pages and their steps. That frames are right is tested in tests/, against
// diffusers; here one way of decoding must give the bytes of another.
#include "decoder/runtime/decoder.h"

#include <cmath>
#include <functional>

#include "decoder/families/wan/synthetic.h"
#include "decoder/runtime/latents.h"
#include "decoder/runtime/test_util.h"
#include "formats/array.h"
#include "kernels/selfcheck/seeded.h"

namespace vaestream {
namespace {

using absl::StatusCode;
using Frames = std::vector<std::string>;  // For each latent.

class DecoderTest : public TargetTest {
 protected:
  void SetUp() override {
    TargetTest::SetUp();
    if (!IsSkipped()) Load(wan::SyntheticWan21(on_gpu() ? wan::kWan21Width : NarrowWidth()));
  }

  // An odd width needs padding, and only some of its stages can be rotated. On a GPU, only a full
  // width takes every kernel.
  static int NarrowWidth() { return GetParam().int8() ? 12 : 6; }

  // Runs `test` on the model that is loaded, and then on Wan 2.2.
  void ForBothVariants(const std::function<void()>& test) {
    test();
    Load(wan::SyntheticWan22(on_gpu() ? 64 : 4));
    SCOPED_TRACE("Wan 2.2");
    test();
  }

  void Load(Checkpoint checkpoint) { decoder_ = MakeDecoder(std::move(checkpoint), GetParam()); }

  Device& device() const { return decoder_->backend().device(); }

  std::vector<PackedLatent> Clip(int seed, int latents) const {
    const std::vector<float> values =
        SeededValues(seed, size_.pixels() * decoder_->info().latent_channels * latents, 2);
    return Must(PackLatents(
        decoder_->info(), GetParam().dtype(),
        {.latents = latents,
         .extent = size_,
         .normalized = true,
         .data = {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float)}}));
  }

  std::unique_ptr<DecodeState> Open(int first = 0, int first_wanted = 0) {
    return Must(decoder_->Open({size_, PixelFormat::kFloat32, first, first_wanted}));
  }

  absl::StatusOr<StepResult> Step(DecodeState& session, const PackedLatent& latent) {
    CHECK_OK(decoder_->Run({{{&session, latent}}}));
    return session.buffers(0).Wait();
  }

  Frames Decode(DecodeState& session, std::span<const PackedLatent> clip) {
    Frames frames;
    for (const PackedLatent& latent : clip) frames.emplace_back(Must(Step(session, latent)).pixels);
    return frames;
  }

  Extent size_ = {2, 3};
  std::unique_ptr<Decoder> decoder_;
};

TEST_P(DecoderTest, PagesFullOfNanLeaveNoTrace) {
  const std::vector<PackedLatent> clip = Clip(1, 4);
  const Frames expected = Decode(*Open(), clip);

  const auto spoilt = Open();
  const auto other = Open();
  const PackedLatent nan(clip[0].size(), '\xff');
  Frames beside;
  for (const PackedLatent& latent : clip) {
    EXPECT_THAT(Step(*spoilt, nan), Fails(StatusCode::kOutOfRange, "bf16"));
    beside.emplace_back(Must(Step(*other, latent)).pixels);
  }
  EXPECT_TRUE(beside == expected);
  spoilt->Restart();
  EXPECT_TRUE(Decode(*spoilt, clip) == expected);
}

TEST_P(DecoderTest, SessionsThatShareAStepGetTheirSoloBytes) {
  ForBothVariants([&] {
    constexpr int kSessions = 16;
    constexpr int kLatents = 5;
    // At 128x128, a shared step and a solo one tile differently.
    if (on_gpu()) size_ = Extent{1, 1}.Scaled(128 / decoder_->info().spatial_stride);
    ASSERT_EQ(decoder_->MaxBatch(size_), kSessions);
    std::vector<std::vector<PackedLatent>> clips;
    std::vector<std::unique_ptr<DecodeState>> sessions;
    for (int s = 0; s < kSessions; ++s) {
      clips.push_back(Clip(s, kLatents));
      sessions.push_back(Open());
    }
    // Sessions join in different rounds, so first latents share steps with later ones.
    std::vector<Frames> together(kSessions);
    for (int round = 0; round < kLatents + 2; ++round) {
      std::vector<Decoder::Step> steps;
      std::vector<int> members;
      for (int s = 0; s < kSessions; ++s) {
        if (round < s % 3 || together[s].size() == kLatents) continue;
        steps.push_back({sessions[s].get(), clips[s][together[s].size()]});
        members.push_back(s);
      }
      ASSERT_THAT(decoder_->Run(steps), IsOk());
      for (const int s : members)
        together[s].emplace_back(Must(sessions[s]->buffers(0).Wait()).pixels);
    }
    for (int s = 0; s < kSessions; ++s) EXPECT_TRUE(together[s] == Decode(*Open(), clips[s])) << s;
  });
}

TEST_P(DecoderTest, ATailRebuildsTheSameBytes) {
  ForBothVariants([&] {
    const int history = decoder_->schedule().history();
    const std::vector<PackedLatent> clip = Clip(2, history + 10);
    const Frames expected = Decode(*Open(), clip);
    // What is left in the pages must not matter.
    const auto session = Open();
    const PackedLatent nan(clip[0].size(), '\xff');
    for (const int wanted : {1, 2, 7, history, history + 1, history + 7}) {
      for (int i = 0; i < 2; ++i) Step(*session, nan).IgnoreError();
      const int first = std::max(0, wanted - history);
      session->Restart(first, decoder_->clock().FirstFrameOf(wanted));
      Frames rebuilt = Decode(*session, std::span(clip).subspan(first, wanted - first + 3));
      EXPECT_THAT(std::span(rebuilt).first(wanted - first), testing::Each(""));
      EXPECT_TRUE(std::equal(rebuilt.end() - 3, rebuilt.end(), expected.begin() + wanted))
          << wanted;
    }
    // In exact arithmetic, either variant needs 38 latents.
    EXPECT_THAT(decoder_->Open({.latent = size_, .first_latent = 3, .first_wanted_latent = 40}),
                Invalid("from 2 on"));
  });
}

TEST_P(DecoderTest, ATailThatIsDeepEnoughInExactArithmeticChangesOnlyTheRounding) {
  constexpr int kWanted = 48, kFirst = kWanted - 38;
  const std::vector<PackedLatent> clip = Clip(2, kWanted + 1);
  const auto session = Open();
  const std::string expected = Decode(*session, clip).back();
  EXPECT_EQ(decoder_->RebuildsExactly({size_, {}, kFirst, kWanted}),
            decoder_->schedule().history() == 38);
  for (int i = 0; i < 3; ++i) Step(*session, PackedLatent(clip[0].size(), '\xff')).IgnoreError();
  session->Restart(kFirst, decoder_->clock().FirstFrameOf(kWanted));
  const std::string actual = Decode(*session, std::span(clip).subspan(kFirst)).back();
  const auto floats = [](const std::string& bytes) {
    return Array{.dtype = DType::kFp32, .data = bytes}.Floats();
  };
  // Winograd is used only in fp32 and fp16. In fp16, this is the root of the error at 60 dB.
  const float bound = GetParam().dtype() == DType::kFp32 ? 1e-5F : 2e-3F;
  const std::vector<float> ours = floats(actual), right = floats(expected);
  ASSERT_EQ(ours.size(), right.size());
  double squares = 0;
  for (size_t i = 0; i < ours.size(); ++i) squares += std::pow(ours[i] - right[i], 2);
  EXPECT_LE(std::sqrt(squares / static_cast<double>(ours.size())), bound);
  EXPECT_TRUE(decoder_->schedule().history() > 38 || actual == expected);
}

TEST_P(DecoderTest, AClipOfOneLatentHoldsNoCachesAndHasTheSameBytes) {
  ForBothVariants([&] {
    const std::vector<PackedLatent> clip = Clip(5, 1);
    const SessionOptions options = {
        .latent = size_, .format = PixelFormat::kFloat32, .one_latent = true};
    const size_t baseline = WeightsBytes(*decoder_, {size_});
    const auto still = Must(decoder_->Open(options));
    const Footprint footprint = decoder_->FootprintOf(options);
    EXPECT_EQ(footprint.own, DecodeState::kStepsInFlight * decoder_->BufferSizes(options).total());
    EXPECT_EQ(device().allocated_bytes() - baseline,
              footprint.own + footprint.working + footprint.workspace);
    const Frames expected = Decode(*Open(), clip);
    for (int i = 0; i < 2; ++i) {
      EXPECT_TRUE(Decode(*still, clip) == expected);
      still->Restart();
      Step(*still, PackedLatent(clip[0].size(), '\xff')).IgnoreError();
      still->Restart();
    }
  });
}

TEST_P(DecoderTest, StepsMayRunWhileAnotherSessionOpens) {
  const std::vector<PackedLatent> clip = Clip(6, 12);
  const Frames expected = Decode(*Open(), clip);
  for (const Extent size : {size_, Extent{3, 2}}) {
    const auto live = Open();
    Frames frames;
    int pauses = 0;
    const auto step = [&] {
      if (++pauses % 5 != 0 || frames.size() == clip.size()) return;
      frames.emplace_back(Must(Step(*live, clip[frames.size()])).pixels);
    };
    EXPECT_THAT(decoder_->Open({.latent = size}, step), IsOk());
    EXPECT_TRUE(frames == expected);
  }
}

TEST_P(DecoderTest, LatentsReplayedTogetherRebuildTheSameBytes) {
  const int history = decoder_->schedule().history();
  const std::vector<PackedLatent> clip = Clip(2, history + 4);
  const std::vector<std::string_view> views(clip.begin(), clip.end());
  const auto session = Open();
  const Frames expected = Decode(*session, clip);
  for (const auto& [first, wanted] : {std::pair(0, 11), {2, history + 2}}) {
    session->Restart(first, decoder_->clock().FirstFrameOf(wanted));
    for (int next = first; next < wanted; next += StepBuffers::kMostLatents) {
      const int count = std::min(wanted - next, StepBuffers::kMostLatents);
      ASSERT_THAT(decoder_->Replay(*session, std::span(views).subspan(next, count), 0), IsOk());
      EXPECT_EQ(Must(session->buffers(0).Wait()).frames, 0);
    }
    EXPECT_TRUE(Decode(*session, std::span(clip).subspan(wanted, 2)) ==
                Frames(expected.begin() + wanted, expected.begin() + wanted + 2));
  }
}

TEST_P(DecoderTest, ALongClipAllocatesNothing) {
  if (!on_gpu()) Load(wan::SyntheticWan21(2));
  const std::vector<PackedLatent> clip = Clip(3, 25);
  const auto session = Open();
  const int64_t allocations = device().allocations();
  for (int i = 0; i < 875 / 25; ++i) Decode(*session, clip);
  EXPECT_EQ(device().allocations(), allocations);
}

TEST_P(DecoderTest, AnOpenThatDoesNotFitLeavesNothingBehind) {
  const size_t baseline = WeightsBytes(*decoder_, {size_});
  size_t needed = 0;
  {
    const auto session = Open();
    needed = device().allocated_bytes() - baseline;
    const Footprint footprint = decoder_->FootprintOf({size_, PixelFormat::kFloat32});
    EXPECT_EQ(footprint.own + footprint.working + footprint.workspace, needed);
  }
  EXPECT_EQ(device().allocated_bytes(), baseline);
  // Limits just under the need pass the estimate, and fail among the allocations.
  for (size_t shortfall = 1; shortfall < needed; shortfall += 1 + shortfall / 4) {
    device().set_memory_limit(baseline + needed - shortfall);
    EXPECT_THAT(decoder_->Open({size_, PixelFormat::kFloat32}),
                Fails(StatusCode::kResourceExhausted, "MiB"));
    EXPECT_EQ(device().allocated_bytes(), baseline);
  }
  device().set_memory_limit(baseline + needed);
  EXPECT_EQ(Decode(*Open(), Clip(4, 2)).size(), 2);
}

using GpuMemoryTest = DecoderTest;

// Other programs may be using the card, so this compares what the driver counts only loosely.
TEST_P(GpuMemoryTest, FreedMemoryGoesBackToTheDriverWhenAsked) {
  size_ = {60, 104};
  const Frames expected = Decode(*Open(), Clip(7, 2));
  const size_t session = decoder_->FootprintOf({size_}).own;
  const size_t kept = device().ResidentBytes();
  device().ReleaseFreed();
  EXPECT_LT(device().ResidentBytes() + session, kept);
  EXPECT_TRUE(Decode(*Open(), Clip(7, 2)) == expected);
}

TEST_P(GpuMemoryTest, AGpuWithoutMemoryPoolsGivesTheSameBytes) {
  const Frames expected = Decode(*Open(), Clip(8, 3));
  const std::shared_ptr<Device> unpooled = Must(OpenDevice(/*gpu=*/true, /*pooled=*/false));
  const Resolution resolution = Must(ResolveHere(GetParam().request()));
  OperatorSets sets;
  for (const auto& [entry, precision] : resolution.sets) {
    sets.push_back(Must(entry->open(unpooled, precision)));
  }
  decoder_ = MakeDecoder(Must(BuildModel(wan::SyntheticWan21(wan::kWan21Width))), std::move(sets));
  EXPECT_TRUE(Decode(*Open(), Clip(8, 3)) == expected);
}

VAESTREAM_ON_GPU_TARGETS(GpuMemoryTest);
VAESTREAM_ON_ALL_TARGETS(DecoderTest);
VAESTREAM_ON_INT8_TARGETS(DecoderTest);
VAESTREAM_ON_CPU_WINOGRAD(DecoderTest);

}  // namespace
}  // namespace vaestream
