// How close each set and form comes to fp32, above all on the trained demo model.
#include <cmath>

#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "decoder/families/wan/synthetic.h"
#include "tests/test_util/harness.h"

namespace vaestream {
namespace {

using TrainedModelTest = ServerTest;

TEST_P(TrainedModelTest, RecordedLatentsGiveTheFramesOfDiffusers) {
  bounds_ = {.fp32 = 4e-6, .fp16 = 77, .bf16 = 58, .int8 = 62};
  // No set would choose bands for layers so narrow.
  if (GetParam().forms == Target::kBands) bounds_.fp16 = 75;
  Serve(Must(LoadModel("tests/demo/model")));
  // Of the tiles without bands, sm90 reads only those of four frames.
  if (GetParam().set == "sm90" && GetParam().forms == Target::kTiles) {
    EXPECT_GT(decoder_->schedule().history(), 38);
  } else {
    EXPECT_EQ(decoder_->schedule().history(), GetParam().forms == Target::kOwn ? 38 : 44);
  }
  const Clip clip = Clip::FromNpy("tests/demo/latents.npy");
  ExpectMatches(Decode(clip, clip.Open(), {1, 3, 3}), clip.extent.Scaled(8),
                "tests/demo/frames.npy", /*step=*/5);
}

VAESTREAM_ON_ALL_TARGETS(TrainedModelTest);
VAESTREAM_ON_WINOGRAD_TARGETS(TrainedModelTest);
VAESTREAM_ON_INT8_TARGETS(TrainedModelTest);

class Int8Test : public ServerTest {
 protected:
  // The recorded latents but the first, over and over, cut down to `extent`.
  static Clip Looped(const Clip& clip, int latents, Extent extent) {
    Clip looped = {.latents = latents, .extent = extent};
    for (int i = 0; i < clip.channels() * latents; ++i) {
      const int t = i % latents == 0 ? 0 : 1 + (i % latents - 1) % (clip.latents - 1);
      const float* latent = &clip.values[(i / latents * clip.latents + t) * clip.extent.pixels()];
      for (int64_t y = 0; y < extent.height; ++y) {
        const float* row = latent + y * clip.extent.width;
        looped.values.insert(looped.values.end(), row, row + extent.width);
      }
    }
    return looped;
  }

  // How far each frame is from that of the same weights in fp32, in dB.
  std::vector<double> DistanceFromFp32(const Checkpoint& checkpoint, const Clip& clip) {
    const std::vector<int> chunks(clip.latents / 13, 12);
    Serve(Must(BuildModel(checkpoint)));
    EXPECT_EQ(decoder_->precision(), "int8");
    const Frames fast = Decode(clip, clip.Open(), chunks);
    server_.reset();
    decoder_ = MakeDecoder(checkpoint, {on_gpu() ? "" : "cpu", Precision::kFp32});
    Restart();
    const Frames exact = Decode(clip, clip.Open(), chunks);
    server_.reset();

    std::vector<double> psnr;
    for (size_t t = 0; t < exact.size(); ++t) {
      const std::vector<float> a = Floats(fast.at(t));
      const std::vector<float> b = Floats(exact[t]);
      double squares = 0;
      for (size_t i = 0; i < a.size(); ++i) squares += (a[i] - b[i]) * (a[i] - b[i]);
      psnr.push_back(10 * std::log10(4 * static_cast<double>(a.size()) / squares));
    }
    return psnr;
  }
};

TEST_P(Int8Test, IsAsCloseToFp32After500LatentsAsAtFirst) {
  const Clip clip = Looped(Clip::FromNpy("tests/demo/latents.npy"), 504,
                           on_gpu() ? Extent{12, 20} : Extent{1, 2});
  const std::vector<double> psnr = DistanceFromFp32(Must(ReadCheckpoint("tests/demo/model")), clip);
  const double early = std::ranges::min(std::span(psnr).first(400));
  const double late = std::ranges::min(std::span(psnr).last(400));
  absl::PrintF("%s: worst of the first 100 latents %.1f dB, of the last %.1f dB\n",
               GetParam().name(), early, late);
  EXPECT_GE(std::ranges::min(psnr), 60);
  EXPECT_GE(late, early - 0.1);
}

// Trained models often grow such a channel. The norm then shrinks the others, and the next filter
// makes up for it.
TEST_P(Int8Test, AChannelThatDwarfsTheRestCostsNothing) {
  const Clip clip = Clip::Seeded(1, 3, {4, 4});
  Checkpoint checkpoint = wan::SyntheticWan21(16);
  const double before = std::ranges::min(DistanceFromFp32(checkpoint, clip));
  for (auto& [name, tensor] : checkpoint.tensors) {
    if (name.ends_with("conv1.bias")) {
      tensor.values[0] = 20 * std::sqrt(static_cast<float>(tensor.values.size()));
    } else if (name.ends_with("norm2.gamma")) {
      tensor.values[0] = 0;
    } else if (name.ends_with("conv2.weight")) {
      for (float& value : tensor.values) value *= 20;
    }
  }
  const double after = std::ranges::min(DistanceFromFp32(checkpoint, clip));
  absl::PrintF("%s: %.1f dB without the channel, %.1f dB with it\n", GetParam().name(), before,
               after);
  EXPECT_GE(before, 40.5);
  EXPECT_GE(after, 45.5);
}

TEST_P(Int8Test, LoudChannelsThatTheFiltersReadSoftlyCostLittle) {
  const Clip clip = Clip::Seeded(1, 3, {4, 4});
  Checkpoint checkpoint = wan::SyntheticWan21(16);
  for (auto& [name, tensor] : checkpoint.tensors) {
    const bool norm = name.ends_with("norm1.gamma") || name.ends_with("norm2.gamma");
    const bool filter = name.ends_with(".conv1.weight") || name.ends_with(".conv2.weight");
    if (!absl::StrContains(name, "resnets") || !(norm || filter)) continue;
    const size_t channels = tensor.shape[norm ? 0 : 1];
    const size_t taps = norm ? 1 : 27;
    for (size_t i = 0; i < tensor.values.size(); ++i) {
      if (i / taps % channels % 32 == 0) tensor.values[i] *= norm ? 8 : 0.125F;
    }
  }
  const double worst = std::ranges::min(DistanceFromFp32(checkpoint, clip));
  absl::PrintF("%s: %.1f dB\n", GetParam().name(), worst);
  EXPECT_GE(worst, 41.5);
}

VAESTREAM_ON_INT8_TARGETS(Int8Test);

}  // namespace
}  // namespace vaestream
