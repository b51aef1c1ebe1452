// A family that the product has never heard of, defined in this file alone and served through a
// real server. Unlike Wan it has time taps in its first layer, looks ahead, repeats its first and
// last frames, and reflects at the edges of a frame.
#include <atomic>
#include <cmath>

#include "absl/base/no_destructor.h"
#include "client/resuming_session.h"
#include "decoder/families/registry.h"
#include "formats/safetensors.h"
#include "tests/test_util/harness.h"

namespace vaestream {
namespace {

// The family.

constexpr int kChannels = 5;
constexpr int kWidth = 12;
constexpr float kEpsilon = 1e-2F;
constexpr Window kCentred = {1, 1, 1, Padding::kRepeat, Padding::kReflect};

LatentStatistics ToyStatistics() {
  return {std::vector(kChannels, 0.25F), std::vector(kChannels, 1.5F)};
}

Checkpoint SeededToy(Fill fill) {
  SeededTensors tensors(fill);
  tensors.Conv("toy.in", {kWidth, kChannels, 3, 3, 3});
  tensors.Conv("toy.up", {kWidth * 8, kWidth, 3, 3, 3});
  tensors.Conv("toy.block", {kWidth, kWidth, 3, 3, 3});
  tensors.Conv("toy.stretch", {kWidth * 2, kWidth, 3, 3, 3});
  tensors.Conv("toy.out", {12, kWidth, 3, 3, 3}, 0.6F);
  return std::move(tensors).Finish("Toy", ToyStatistics());
}

std::string_view BuildToy(GraphBuilder& b, const Checkpoint& /*checkpoint*/) {
  const auto conv = [&](const char* name, Value x) {
    return b.Conv(name, x, {.window = kCentred});
  };
  const auto norm_silu = [&](const char* name, Value x) {
    return b.Silu(b.RmsNorm(name, x, {.epsilon = kEpsilon}));
  };
  Value x = conv("toy.in", b.Latents(kChannels));
  x = b.DropFrames(b.Shuffle("toy.up.shuffle", conv("toy.up", x), {kWidth, 2, 2}), 1);
  x = b.Add(conv("toy.block", norm_silu("toy.block.norm", x)), x);
  x = b.DropFrames(b.Shuffle("toy.stretch.shuffle", conv("toy.stretch", x), {kWidth, 2, 1}), 1);
  b.Pixels(conv("toy.out", norm_silu("toy.out.norm", x)), /*patch=*/2);
  return "toy";
}

void RegisterToy() {
  static const absl::NoDestructor<Family> kToy(Family{
      .name = "Toy",
      .variants = {{.name = "toy",
                    .description = "the toy",
                    .channels = kChannels,
                    .spatial_stride = 4,
                    .temporal_stride = 4,
                    .seeded = SeededToy}},
      .typical_tensors = "toy.in.weight",
      .may_use = [](std::string_view tensor) { return tensor.starts_with("toy."); },
      .claims = [](const NamedArrays& arrays,
                   const Config&) { return arrays.contains("toy.in.weight"); },
      .rename = [](const NamedArrays& arrays, CheckpointOrigin&) -> absl::StatusOr<Renames> {
        Renames renames;
        for (const auto& [name, array] : arrays) renames[name] = name;
        return renames;
      },
      .complete =
          [](Checkpoint& checkpoint) {
            checkpoint.statistics = ToyStatistics();
            return absl::OkStatus();
          },
      .build = BuildToy,
  });
  if (VariantNamed("toy") == nullptr) RegisterFamily(*kToy);
}

// The same model over a whole clip, in plain loops that share nothing with the product.

struct Video {
  Video(int channels, int frames, int height, int width)
      : channels(channels),
        frames(frames),
        height(height),
        width(width),
        values(int64_t{channels} * frames * height * width) {}

  double& At(int c, int t, int y, int x) {
    return values[((c * frames + t) * height + y) * width + x];
  }

  // Sets each value to f(c, t, y, x).
  template <typename F>
  Video Filled(F f) && {
    for (int i = 0; i < std::ssize(values); ++i) {
      values[i] = f(i / width / height / frames, i / width / height % frames, i / width % height,
                    i % width);
    }
    return std::move(*this);
  }

  int channels, frames, height, width;
  std::vector<double> values;
};

Video Convolve(const Checkpoint& toy, const std::string& name, Video in) {
  const std::vector<float>& bias = toy.tensors.at(name + ".bias").values;
  const std::vector<float>& filter = toy.tensors.at(name + ".weight").values;
  const auto reflect = [](int at, int size) {
    return size - 1 - std::abs(size - 1 - std::abs(at));
  };
  return Video(static_cast<int>(bias.size()), in.frames, in.height, in.width)
      .Filled([&](int f, int t, int y, int x) {
        double sum = bias[f];
        for (int i = 0; i < in.channels * 27; ++i) {
          sum += filter[f * in.channels * 27 + i] *
                 in.At(i / 27, std::clamp(t + i / 9 % 3 - 1, 0, in.frames - 1),
                       reflect(y + i / 3 % 3 - 1, in.height), reflect(x + i % 3 - 1, in.width));
        }
        return sum;
      });
}

// Doubles time, drops the first frame, and multiplies both sides by `side`.
Video Unfold(Video in, int side) {
  return Video(kWidth, 2 * in.frames - 1, in.height * side, in.width * side)
      .Filled([&](int c, int t, int y, int x) {
        return in.At(((c * 2 + (t + 1) % 2) * side + y % side) * side + x % side, (t + 1) / 2,
                     y / side, x / side);
      });
}

Video NormSilu(Video in) {
  return Video(in).Filled([&](int c, int t, int y, int x) {
    double squares = 0;
    for (int i = 0; i < in.channels; ++i) squares += std::pow(in.At(i, t, y, x), 2);
    const double normed = in.At(c, t, y, x) / std::sqrt(squares / in.channels + kEpsilon);
    return normed / (1 + std::exp(-normed));
  });
}

// [frame, row, column, colour]
std::vector<float> WholeClip(const Checkpoint& toy, const Clip& clip) {
  Video x(kChannels, clip.latents, clip.extent.height, clip.extent.width);
  std::ranges::transform(clip.values, x.values.begin(), [](float z) { return z * 1.5 + 0.25; });
  x = Unfold(Convolve(toy, "toy.up", Convolve(toy, "toy.in", x)), 2);
  const Video branch = Convolve(toy, "toy.block", NormSilu(x));
  std::ranges::transform(x.values, branch.values, x.values.begin(), std::plus());
  x = Convolve(toy, "toy.out", NormSilu(Unfold(Convolve(toy, "toy.stretch", x), 1)));
  const Video pixels =
      Video(x.frames, 2 * x.height, 2 * x.width, 3).Filled([&](int t, int y, int column, int c) {
        return std::clamp(x.At(c * 4 + column % 2 * 2 + y % 2, t, y / 2, column / 2), -1.0, 1.0);
      });
  return {pixels.values.begin(), pixels.values.end()};
}

class FamilyTest : public ServerTest {
 protected:
  // One latent for each of the first two convolutions, a half for each of the next two, and a
  // quarter for the last.
  static constexpr int kLookahead = 4;

  void SetUp() override {
    ServerTest::SetUp();
    if (IsSkipped()) return;
    bounds_ = {.fp32 = 3e-6, .fp16 = 73.5, .bf16 = 55.5};
    RegisterToy();
    NamedArrays arrays;
    for (const auto& [name, tensor] : toy_.tensors) arrays[name] = tensor.AsArray();
    const std::string path = test_util::NewFolder() / "toy.safetensors";
    test_util::WriteFile(path, SerializeSafetensors(arrays));
    Serve(Must(LoadModel(path)));
  }

  void Send(auto& session, int first, int count) const {
    ASSERT_THAT(session->Send(v1::DATA_TYPE_FLOAT32, v1::LAYOUT_CTHW, clip_.Bytes(first, count)),
                IsOk());
  }

  // Counts latents that are acknowledged.
  client::Callbacks Collect() {
    return {.on_frame =
                [this](const client::Frame& frame) {
                  frames_.emplace_back(frame.data);
                  return absl::OkStatus();
                },
            .on_chunk_done = [this](const v1::ChunkDone& chunk) { done_ += chunk.latents(); }};
  }

  const Checkpoint toy_ = SeededToy(Fill::kSeeded);
  const Clip clip_ = Clip::Seeded(1, 16, {2, 3}, kChannels);
  Frames frames_;
  std::atomic<int> done_ = 0;
};

TEST_P(FamilyTest, ClipsOfAnyLengthMatchAWholeClipComputation) {
  for (const int latents : {1, 2, 3, 9}) {
    const Clip clip = clip_.First(latents);
    const Frames frames = Decode(clip);
    ASSERT_EQ(frames.size(), 4 * latents - 3);
    ExpectMatches(frames, WholeClip(toy_, clip));
  }
  EXPECT_TRUE(Decode(clip_, clip_.Open(), {1, 1, 5, 2}) == Decode(clip_));
  EXPECT_EQ(Must(LoadModel("synthetic:toy")).info.digest, decoder_->info().digest);
}

TEST_P(FamilyTest, FramesLagUntilAResetOrAHalfCloseFlushesThem) {
  const auto session = Must(client::Session::Open(channel_, clip_.Open(), Collect()));
  EXPECT_EQ(session->opened().model().architecture(), "toy");
  EXPECT_EQ(session->opened().model().lookahead_latents(), kLookahead);
  Send(session, 0, 7);
  ASSERT_TRUE(Eventually([&] { return done_ == 7; }));
  EXPECT_EQ(frames_.size(), 25 - 13);  // Three latents and a quarter are held back.
  ASSERT_THAT(session->Reset(), IsOk());
  Send(session, 0, 2);
  ASSERT_THAT(session->Finish(), IsOk());
  Frames expected = Decode(clip_.First(7));
  for (const std::string& frame : Decode(clip_.First(2))) expected.push_back(frame);
  EXPECT_TRUE(frames_ == expected);
}

TEST_P(FamilyTest, AClipThatIsKnownToBeOneLatentIsFlushedAlikeEvenFromParking) {
  const Frames expected = Decode(clip_.First(1));
  options_.limits.park_time = absl::Milliseconds(50);
  Restart();
  v1::Open open = clip_.Open();
  open.set_clip_latents(1);
  EXPECT_TRUE(Decode(clip_.First(1), open) == expected);
  const auto session = Must(client::Session::Open(channel_, open, Collect()));
  Send(session, 0, 1);
  ASSERT_TRUE(Eventually([&] { return done_ == 1 && server_->stats().parked == 1; }));
  ASSERT_THAT(session->Finish(), IsOk());
  EXPECT_TRUE(frames_ == expected);
}

TEST_P(FamilyTest, ATailGivesTheSameBytesFromAnyLatent) {
  const Frames whole = Decode(clip_);
  for (int wanted = 1; wanted <= clip_.latents; ++wanted) {
    v1::Open open = clip_.Open();
    open.set_first_latent(std::max(0, wanted - decoder_->schedule().history()));
    open.set_first_wanted_latent(wanted);
    EXPECT_TRUE(Decode(clip_, open) == Frames(whole.begin() + (4 * wanted - 3), whole.end()))
        << wanted;
  }
}

TEST_P(FamilyTest, AParkedSessionWakesForALatentOrForTheFlush) {
  const Frames whole = Decode(clip_);
  options_.limits.park_time = absl::Milliseconds(50);
  Restart();
  const auto session = Must(client::Session::Open(channel_, clip_.Open(), Collect()));
  for (const int end : {1, 3, 5, 12, 16}) {
    Send(session, done_, end - done_);
    ASSERT_TRUE(Eventually([&] { return done_ == end && server_->stats().parked == 1; }));
  }
  ASSERT_THAT(session->Finish(), IsOk());
  EXPECT_TRUE(frames_ == whole);
  EXPECT_GE(server_->stats().wakes, 5);
}

TEST_P(FamilyTest, AStreamOutlivesItsServer) {
  const Frames whole = Decode(clip_);
  options_.listen = server_->address();
  const auto replicas = Must(client::Replicas::Create(options_.listen, {}));
  const auto session = Must(client::ResumingSession::Open(replicas, clip_.Open(), Collect()));
  for (const int end : {2, 13, 16}) {
    Send(session, done_, end - done_);
    ASSERT_TRUE(Eventually([&] { return done_ == end; }));
    Restart();
  }
  ASSERT_THAT(session->Finish(), IsOk());
  EXPECT_TRUE(frames_ == whole);
}

VAESTREAM_ON_ALL_TARGETS(FamilyTest);

}  // namespace
}  // namespace vaestream
