// Every operator of every set against the plain reference. With VAESTREAM_TIME_OPERATORS set, each
// case is also timed, and a row is printed for each of its kernels.
#include <cmath>
#include <cstdlib>
#include <random>

#include "absl/strings/str_format.h"
#include "kernels/forms/quantize.h"
#include "kernels/selfcheck/check_operator.h"
#include "kernels/sets/backend.h"
#include "kernels/test_util/fusions.h"
#include "kernels/test_util/targets.h"

namespace vaestream {
namespace {

int History(const Fused& fused) { return fused.window(0).time_taps() - 1; }

Chain Causal(int in, int out) { return Chain(in).Convolve(out, kCausal3x3x3).NormSilu(); }

Chain ResidualSum(int width) { return Chain(width).Convolve(width, kCausal3x3x3).Then(Add{}); }

Chain Residual(int width) { return ResidualSum(width).Raw().NormSilu(); }

Chain Last(int width) { return Chain(width).Convolve(8, kCausal3x3x3).Then(Pixels{}); }

Chain LastOfPatches(int width) { return Chain(width).Convolve(16, kCausal3x3x3).Then(Pixels{2}); }

Chain Shortcut(int in, int out, int time) {
  return Chain(in).Then(Shuffle{in, out, time, 2, out * time * 4 / in});
}

Chain Pointwise(int in, int out) { return Chain(in).Convolve(out); }

Chain Projection(int in, int out) { return Pointwise(in, out).Then(Add{}).Raw().NormSilu(); }

Chain UpsampledSum(int in, int out, int factor = 2) {
  return Chain(in).Upsample(factor).Convolve(out, {.halo = 1});
}

Chain Upsampled(int in, int out, int factor = 2) {
  return UpsampledSum(in, out, factor).Raw().NormSilu();
}

Chain TimeSplit(int width) {
  return Chain(width)
      .Convolve(2 * width, {.past = 2})
      .Then(Shuffle{2 * width, width, 2, 1, 1, Shuffle::Order::kPhaseThenChannel});
}

Chain Attend(int width) {
  return Chain(3 * width).Then(Attention{width, 1 / std::sqrt(static_cast<float>(width))});
}

Chain Neighborhood(int width, int head_size, int time, int halo) {
  const Window window = {time, time, halo, Padding::kShift, Padding::kShift};
  return Chain(2 * width).Then(NeighborhoodAttention{width, head_size, window});
}

// The pieces of a block in LTX-2.5's last stage.
std::vector<Fused> Block() {
  const QkNormRope rope = {64, 16, 256, 1e-4F};
  const Chain normed = Chain(256).Then(Norm{9});
  const Chain attended = Pointwise(256, 256).Then(Add{});
  return {
      Pointwise(256, 512).Then(rope), normed.Convolve(512).Then(rope),
      normed.Convolve(256).Then(rope).AsQueries(64, {5, 5, 5, Padding::kShift, Padding::kShift}),
      attended.PlusMlp(64), attended.PlusMlp(1024).PlusContext()};
}

bool IsBlock(const Fused& fused) { return std::ranges::count(Block(), fused) > 0; }

// One of each kind of layer, at Wan 2.1's widths if `unit` is 96.
std::vector<Fused> Layers(int unit) {
  return {Pointwise(16, 16),
          Causal(16, 4 * unit),
          ResidualSum(4 * unit).Raw().Then(Norm{}),
          Pointwise(4 * unit, 12 * unit),
          Attend(4 * unit),
          Projection(4 * unit, 4 * unit),
          TimeSplit(4 * unit),
          Upsampled(4 * unit, 2 * unit),
          Causal(2 * unit, 4 * unit),
          Pointwise(2 * unit, 4 * unit),
          Residual(4 * unit),
          Residual(2 * unit),
          ResidualSum(2 * unit),
          Upsampled(2 * unit, unit),
          Causal(unit, unit),
          Residual(unit),
          ResidualSum(unit).NormSilu(),
          Last(unit)};
}

std::vector<Fused> LastStage(int width) {
  return {Upsampled(2 * width, width).WithForms(Form::kPlain, Form::kWinograd4),
          Causal(width, width).WithForms(Form::kWinograd4, Form::kShortReach4),
          ResidualSum(width).NormSilu().WithForms(Form::kShortReach4, Form::kPlain)};
}

// Each way into, through and out of `form`.
std::vector<Fused> LayersOfForm(int width, Form form) {
  std::vector<Fused> layers = {
      UpsampledSum(16, width).Then(Add{}).Raw().NormSilu().WithForms(Form::kPlain, form),
      Causal(16, width).WithForms(Form::kPlain, form),
      Causal(width, width).WithForms(form, form),
      Residual(width).WithForms(form, form),
      ResidualSum(width).WithForms(form, Form::kPlain),
      ResidualSum(width).NormSilu(/*epsilon=*/9).WithForms(form, form),
      ResidualSum(width).NormSilu().WithForms(form, Form::kPlain)};
  if (form == Form::kBands) {
    layers.push_back(ResidualSum(width).WithForms(form, form));
    layers.push_back(ResidualSum(width).WithForms(Form::kPlain, form));
    layers.push_back(Chain(width).NormSilu().WithForms(Form::kPlain, form));
  }
  return layers;
}

class OperatorsTest : public TargetTest {
 protected:
  // What the target's own set is meant to leave to the one behind it. Declining anything else is a
  // failure, and so is taking this.
  static bool MeantToDecline(const Fused& fused) {
    if (GetParam().set != "sm90" && IsBlock(fused)) return true;
    const bool short_reach =
        std::ranges::count(fused.parts, Form::kShortReach4, &Fused::Part::form) > 0;
    if (short_reach) return GetParam().set != "sm90";
    if (GetParam().set == "cuda") {
      const auto takes = [](const Fused::Part& part) {
        return part.form == Form::kPlain || (part.form != Form::kInt8 && !IsTall(part.form) &&
                                             GetParam().dtype() == DType::kFp16);
      };
      return !std::ranges::all_of(fused.parts, takes);
    }
    if (GetParam().set != "sm90") return false;
    if (const auto* attention = std::get_if<Attention>(&fused.parts.back().op)) {
      return attention->channels != 384;
    }
    if (const auto* attention = std::get_if<NeighborhoodAttention>(&fused.parts.back().op)) {
      return attention->head_size != 64 || attention->window.halo != 5;
    }
    const std::optional<ConvFusion> fusion = ConvFusion::Parse(fused);
    if (!fusion) return !IsBlock(fused);
    const bool has_form = fusion->in_form != Form::kPlain || fusion->epilogue.form != Form::kPlain;
    const Window& window = fusion->conv.window;
    if (fusion->in_form == Form::kWinograd2) return true;
    if (fusion->in_form == Form::kWinograd4 && fusion->out_channels() > 96) return true;
    return (has_form && GetParam().dtype() != DType::kFp16) || fusion->upsample > 2 ||
           window.halo > 1 || window.space != Padding::kZeros ||
           (fusion->pixels && (fusion->pixels->patch > 2 || window.time_taps() != 3));
  }

  static void Check(const std::vector<OpCase>& cases) {
    const OperatorSets sets = GetParam().Open();
    OperatorSet& set = *sets.front();
    int declined = 0;
    for (const OpCase& test : cases) {
      const absl::Status verdict = set.CanRun(test.fused);
      EXPECT_EQ(!verdict.ok(), MeantToDecline(test.fused))
          << Describe(test.fused) << ": " << verdict;
      if (!verdict.ok()) {
        ++declined;
        continue;
      }
      const std::string name =
          absl::StrFormat("%s, %d x %d frames of %dx%d", Describe(test.fused), test.jobs,
                          test.shape.frames, test.shape.extent.width, test.shape.extent.height);
      EXPECT_THAT(CheckOperator(set, test), IsOk()) << name;
      if (std::getenv("VAESTREAM_TIME_OPERATORS") == nullptr) continue;
      for (const Timeline::Row& row : Must(TimeOperator(set, test, 41))) {
        absl::PrintF("%-70s %-10s %8.3f ms %7.1f TFLOP/s %5.0f GB/s\n", name, row.kernel, row.ms,
                     row.flops / row.ms / 1e9, row.bytes / row.ms / 1e6);
      }
    }
    if (declined == cases.size()) GTEST_SKIP() << "the set leaves all of these to the next";
    if (declined > 0)
      absl::PrintF("%d of %d cases are left to the next set\n", declined, cases.size());
  }
};

TEST_P(OperatorsTest, EveryLayerAtSizesThatNoTileDivides) {
  std::vector<OpCase> cases;
  for (const Fused& fused : Layers(8)) {
    for (const Extent extent : {Extent{1, 1}, {1, 7}, {45, 80}, {61, 107}}) {
      cases.push_back({.fused = fused, .shape = {2, extent}, .sampled_pixels = 100});
    }
  }
  for (const Fused& fused : Layers(96)) {
    cases.push_back({.fused = fused, .shape = {1, {1, 7}}, .absent_history = History(fused)});
    cases.push_back({.fused = fused, .shape = {2, {19, 37}}, .jobs = 2, .sampled_pixels = 12});
  }
  Check(cases);
}

TEST_P(OperatorsTest, Wan22Layers) {
  std::vector<OpCase> cases;
  for (const Chain& fused : {Shortcut(32, 32, 2), Shortcut(64, 32, 1), Shortcut(64, 16, 2),
                             Shortcut(16, 24, 1), LastOfPatches(8), LastOfPatches(256),
                             Residual(128), Residual(256), Upsampled(256, 256), TimeSplit(256)}) {
    cases.push_back({.fused = fused, .shape = {1, {1, 7}}, .absent_history = History(fused)});
    cases.push_back({.fused = fused, .shape = {4, {19, 37}}, .jobs = 2, .sampled_pixels = 12});
  }
  // More tasks than multiprocessors.
  cases.push_back({.fused = Pointwise(16, 256), .shape = {4, {88, 71}}, .sampled_pixels = 200});
  Check(cases);
}

TEST_P(OperatorsTest, AnyWindowAndPadding) {
  std::vector<OpCase> cases;
  for (const Padding space : {Padding::kZeros, Padding::kRepeat, Padding::kReflect}) {
    for (const Window window : {Window{1, 1, 1}, {1, 0, 1}, {2, 2, 1}, {0, 0, 2}, {0, 3, 1}}) {
      const Chain sum =
          Chain(16).Convolve(24, {window.past, window.future, window.halo, {}, space});
      for (const Extent extent : {Extent{1, 1}, {2, 3}, {9, 35}}) {
        cases.push_back({.fused = sum.Then(Add{}).Raw().NormSilu(/*epsilon=*/9),
                         .shape = {3, extent},
                         .absent_history = 1,
                         .sampled_pixels = 40,
                         .in_place = extent.height == 2});
      }
    }
    cases.push_back({.fused = Chain(16).Upsample(2).Convolve(8, {.halo = 1, .space = space}),
                     .shape = {2, {3, 5}},
                     .copy_filter = true});
  }
  Check(cases);
}

TEST_P(OperatorsTest, OperatorsThatNoConvolutionAbsorbs) {
  using enum Shuffle::Order;
  const Chain x(48);
  std::vector<OpCase> cases;
  for (const Chain& fused :
       {x.Then(Silu{}), x.Then(Norm{2}), x.NormSilu(), x.Then(Add{}),
        x.Then(Add{}).Raw().NormSilu(), x.Upsample(3), x.Then(Shuffle{48, 8, 2, 2}),
        Chain(128).Then(Shuffle{128, 16, 2, 2}), x.Then(Shuffle{48, 8, 1, 2}),
        x.Then(Shuffle{48, 24, 2, 1}), x.Then(Shuffle{48, 16, 3, 1, 1, kPhaseThenChannel}),
        Chain(64).Then(Shuffle{64, 8, 2, 2, 1, kPhaseThenChannel}), x.Then(Pixels{1}),
        x.Then(Pixels{4}), x.Convolve(48).Then(Pixels{4})}) {
    cases.push_back({.fused = fused, .shape = {3, {5, 7}}, .jobs = 2});
    cases.push_back({.fused = fused, .shape = {1, {1, 1}}, .in_place = false});
  }
  Check(cases);
}

TEST_P(OperatorsTest, DataMovesBitForBit) {
  const Chain causal = Chain(96).Convolve(96, kCausal3x3x3).Raw().NormSilu();
  std::vector<OpCase> cases;
  for (const Chain& fused : {causal, TimeSplit(24), TimeSplit(384), Upsampled(192, 96),
                             Upsampled(40, 16), Upsampled(8, 8, 3), Upsampled(16, 8, 4)}) {
    for (int absent = 0; absent <= History(fused); ++absent) {
      cases.push_back(
          {.fused = fused, .shape = {4, {5, 11}}, .absent_history = absent, .copy_filter = true});
    }
  }
  Check(cases);
}

TEST_P(OperatorsTest, NormOfVanishingAndHugeVectors) {
  std::vector<OpCase> cases;
  for (const float magnitude : {0.0F, 1e-7F, 6e4F}) {
    for (const int width : {8, 96, 384}) {
      cases.push_back({.fused = Pointwise(width, width).Raw().NormSilu(),
                       .shape = {1, {3, 5}},
                       .copy_filter = true,
                       .magnitude = magnitude});
    }
  }
  Check(cases);
}

TEST_P(OperatorsTest, AnyWidth) {
  std::vector<OpCase> cases;
  for (const int width : {8, 24, 40, 72, 96, 104, 160, 256, 520, 1024, 1032, 2056}) {
    const Fused fused = Projection(16, width);
    cases.push_back({.fused = fused, .shape = {2, {3, 23}}});
  }
  Check(cases);
}

TEST_P(OperatorsTest, AttentionWithPoisonedScratch) {
  std::vector<OpCase> cases;
  for (const int width : {384, 1024}) {
    for (const Extent tokens : {Extent{1, 1}, {7, 9}, {64, 64}}) {
      // Large values make the softmax sharp, so that a wrong score shows.
      cases.push_back(
          {.fused = Attend(width), .shape = {1, tokens}, .magnitude = 3, .sampled_pixels = 30});
    }
  }
  // More than one block of queries.
  cases.push_back(
      {.fused = Attend(8), .shape = {1, {81, 83}}, .magnitude = 3, .sampled_pixels = 200});
  Check(cases);
}

TEST_P(OperatorsTest, Ltx2Convolutions) {
  const Window window = {1, 1, 1, Padding::kRepeat};
  std::vector<OpCase> cases;
  for (const Chain& fused :
       {Chain(128).Convolve(128, window).Then(Add{}).Raw().NormSilu(1e-6F),
        Chain(128).Convolve(48, window).Then(Pixels{4}), Chain(256).Convolve(512, window),
        Pointwise(256, 2048), Pointwise(1024, 256).Then(Add{}).Raw().Then(Norm{1e-4F})}) {
    cases.push_back({.fused = fused, .shape = {8, {9, 19}}, .jobs = 2, .sampled_pixels = 6});
  }
  Check(cases);
}

TEST_P(OperatorsTest, ATransformersPassesOverMemory) {
  std::vector<OpCase> cases;
  for (const Chain& fused :
       {Chain(16).Then(SwiGlu{}), Chain(2048).Then(SwiGlu{}), Chain(8).Then(Noise{}),
        Chain(16).Then(QkNormRope{16, 4, 16, 1e-5F}), Chain(192).Then(QkNormRope{32, 8, 96, 1}),
        Chain(512).Then(QkNormRope{64, 16, 256, 1e-4F})}) {
    cases.push_back({.fused = fused, .shape = {8, {5, 7}}, .jobs = 2});
    cases.push_back({.fused = fused, .shape = {1, {1, 1}}, .first_frame = 0, .in_place = false});
    cases.push_back({.fused = fused, .shape = {1, {3, 390}}, .sampled_pixels = 20});
  }
  Check(cases);
}

// Sizes run from one smaller than the window to one with an interior that no tile divides.
TEST_P(OperatorsTest, NeighborhoodAttentionAtEveryEdge) {
  std::vector<OpCase> cases;
  for (const Chain& fused :
       {Neighborhood(16, 16, 1, 2), Neighborhood(96, 32, 0, 1), Neighborhood(128, 64, 1, 3)}) {
    for (const Extent extent : {Extent{1, 1}, {2, 9}, {7, 7}, {13, 22}}) {
      cases.push_back({.fused = fused, .shape = {2, extent}, .jobs = 2, .magnitude = 1.5});
    }
  }
  for (const int halo : {5, 6}) {
    cases.push_back(
        {.fused = Neighborhood(128, 64, halo, halo), .shape = {8, {21, 38}}, .sampled_pixels = 6});
  }
  Check(cases);
}

// The last size has more tasks than a card has multiprocessors.
TEST_P(OperatorsTest, NeighborhoodAttentionInBricks) {
  std::vector<OpCase> cases;
  for (const Extent extent : {Extent{1, 1}, {6, 14}, {11, 11}, {14, 5}, {29, 23}, {37, 150}}) {
    cases.push_back({.fused = Neighborhood(64, 64, 1, 5),
                     .shape = {1 + extent.height % 7, extent},
                     .magnitude = 1.5,
                     .sampled_pixels = 150});
  }
  Check(cases);
}

TEST_P(OperatorsTest, ATransformersFusedBlock) {
  std::vector<OpCase> cases;
  for (const Fused& fused : Block()) {
    cases.push_back({.fused = fused, .shape = {1, {1, 1}}, .first_frame = 0, .in_place = false});
    cases.push_back({.fused = fused, .shape = {3, {13, 15}}, .jobs = 2, .sampled_pixels = 70});
    cases.push_back({.fused = fused, .shape = {10, {12, 390}}, .sampled_pixels = 8});
  }
  Check(cases);
}

TEST_P(OperatorsTest, EveryPixelFormat) {
  std::vector<OpCase> cases;
  for (const PixelFormat format :
       {PixelFormat::kRgb8, PixelFormat::kFloat16, PixelFormat::kFloat32}) {
    for (const int width : {16, 96}) {
      cases.push_back({.fused = Last(width), .shape = {4, {9, 35}}, .jobs = 2, .format = format});
    }
    cases.push_back({.fused = Last(8), .shape = {7, {3, 5}}, .format = format});
  }
  Check(cases);
}

TEST_P(OperatorsTest, MoreJobsThanOneLaunchTakes) {
  std::vector<OpCase> cases;
  for (const Chain& fused :
       {Residual(8), TimeSplit(8), Last(8), Pointwise(8, 200).Raw().NormSilu(), Attend(384)}) {
    cases.push_back({.fused = fused, .shape = {3, {2, 3}}, .jobs = 19});
  }
  Check(cases);
}

TEST_P(OperatorsTest, SeededRandomCases) {
  std::mt19937 random(7);
  const auto up_to = [&](int most) { return 1 + static_cast<int>(random() % most); };
  std::vector<OpCase> cases;
  for (int i = 0; i < 60; ++i) {
    const std::vector<Fused> layers = Layers(i % 4 == 0 ? 96 : 8 * up_to(4));
    const Fused& fused = layers[random() % layers.size()];
    cases.push_back({.fused = fused,
                     .shape = {up_to(4), {up_to(40), up_to(40)}},
                     .jobs = up_to(3),
                     .absent_history = up_to(History(fused) + 1) - 1,
                     .sampled_pixels = 8});
  }
  Check(cases);
}

TEST_P(OperatorsTest, RefusesWhatItCannotRun) {
  const auto sets = GetParam().Open();
  OperatorSet& set = *sets.front();
  EXPECT_THAT(set.Make({{{Input{12}}, {Silu{}, {0}, true}}}, {}), Invalid("multiples of 8"));
  EXPECT_THAT(set.Make(Causal(16, 16).Convolve(16, kCausal3x3x3), {}),
              Invalid("one operator at most"));
  EXPECT_THAT(set.Make(Causal(16, 16).Convolve(16), {}),
              Fails(absl::StatusCode::kUnimplemented, "declines"));
  EXPECT_THAT(set.Make(Causal(96, 96), std::vector<Weights>(4)), Invalid("wrong size"));
  EXPECT_THAT(set.Make(Causal(96, 96), {}), Invalid("wrong size"));
  for (const LaunchShape shape : {LaunchShape{9, {4, 4}}, {1, {0, 4}}, {1, {1 << 16, 1 << 16}}}) {
    EXPECT_THAT(CheckOperator(set, {.fused = Causal(96, 96), .shape = shape}),
                Invalid("cannot take"));
  }
}

VAESTREAM_ON_ALL_TARGETS(OperatorsTest);

class WinogradTest : public OperatorsTest {
 protected:
  static std::vector<Form> Forms() {
    if (GetParam().forms == Target::kTiles) return {Form::kWinograd2, Form::kWinograd4};
    return {Form::kBands, Form::kNested2x4, Form::kNested4x4, Form::kNested2x6, Form::kNested4x6};
  }

  static int Frames(Form form) { return form == Form::kBands ? 3 : TileFrames(form); }
};

TEST_P(WinogradTest, GivesTheDirectConvolution) {
  std::vector<OpCase> cases;
  for (const Form form : Forms()) {
    for (const int width : {8, 40, 96, 192, 256}) {
      // Tall bands differ only in their pass, whose widths the next test tries.
      if (IsTall(form) && width != 40) continue;
      for (const Fused& fused : LayersOfForm(width, form)) {
        cases.push_back({.fused = fused,
                         .shape = {1, {3, 7}},
                         .absent_history = form == Form::kBands ? History(fused) : 0,
                         .sampled_pixels = 1});
        cases.push_back({.fused = fused,
                         .shape = {Frames(form), {9, 19}},
                         .jobs = width < 96 ? 3 : 1,
                         .sampled_pixels = width < 96 ? 12 : 2});
      }
    }
  }
  Check(cases);
}

TEST_P(WinogradTest, AnyWidthAndManyJobs) {
  std::vector<OpCase> cases;
  for (const Form form : Forms()) {
    for (const int width : {24, 72, 384, 512, 520, 1024}) {
      const Form in = form == Form::kNested4x4 && width > 768 ? Form::kPlain : form;
      cases.push_back(
          {.fused = Causal(16, width).WithForms(in, form), .shape = {Frames(form), {3, 5}}});
    }
    cases.push_back(
        {.fused = Residual(8).WithForms(form, form), .shape = {Frames(form), {2, 3}}, .jobs = 19});
    if (form != Form::kBands) continue;
    cases.push_back({.fused = Chain(8).Convolve(2056, kCausal3x3x3).WithForms(form, Form::kPlain),
                     .shape = {8, {2, 3}}});
  }
  Check(cases);
}

// The last size has more tasks than a card has multiprocessors.
TEST_P(WinogradTest, AnySize) {
  std::vector<OpCase> cases;
  for (const Form form : Forms()) {
    for (const Extent extent :
         {Extent{1, 1}, {4, 16}, {5, 17}, {6, 127}, {12, 1}, {13, 2}, {241, 2}, {131, 150}}) {
      cases.push_back({.fused = Residual(24).WithForms(form, form),
                       .shape = {Frames(form), extent},
                       .sampled_pixels = 150,
                       .in_place = extent.height % 2 == 1});
    }
  }
  Check(cases);
}

// The layers round Wan 2.1's last stage. The last size has more tasks than a card has
// multiprocessors.
TEST_P(WinogradTest, AnyUpsamplingAndAShortReach) {
  if (GetParam().forms != Target::kTiles) GTEST_SKIP() << "these have no bands";
  std::vector<OpCase> cases;
  for (const int width : {24, 96}) {
    for (const Fused& fused : LastStage(width)) {
      cases.push_back({.fused = fused, .shape = {1, {3, 7}}});
      cases.push_back({.fused = fused, .shape = {4, {1, 1}}, .jobs = width < 96 ? 19 : 1});
      cases.push_back({.fused = fused, .shape = {4, {9, 19}}, .jobs = 2, .sampled_pixels = 12});
      if (width == 96) continue;
      cases.push_back({.fused = fused, .shape = {4, {131, 150}}, .sampled_pixels = 150});
    }
  }
  cases.push_back({.fused = Residual(32).WithForms(Form::kShortReach4, Form::kPlain),
                   .shape = {4, {9, 9}},
                   .magnitude = 1.5e4});
  Check(cases);
}

// The sums come within a factor of two of the largest fp16, as a direct convolution's would.
TEST_P(WinogradTest, LosesNoHeadroom) {
  std::vector<OpCase> cases;
  for (const Form form : Forms()) {
    cases.push_back({.fused = Residual(32).WithForms(form, Form::kPlain),
                     .shape = {Frames(form), {9, 9}},
                     .magnitude = 1.5e4});
  }
  Check(cases);
}

VAESTREAM_ON_WINOGRAD_TARGETS(WinogradTest);

using Int8Test = OperatorsTest;

TEST_P(Int8Test, GivesTheConvolutionOfTheRoundedValues) {
  std::vector<OpCase> cases;
  for (const int width : {16, 48, 80, 96, 112, 192, 256}) {
    for (const Fused& fused : LayersOfForm(width, Form::kInt8)) {
      cases.push_back({.fused = fused, .shape = {1, {1, 7}}, .absent_history = History(fused)});
      cases.push_back({.fused = fused, .shape = {2, {9, 35}}, .jobs = 2, .sampled_pixels = 4});
    }
  }
  Check(cases);
}

TEST_P(Int8Test, AnyWidthAndManyJobs) {
  std::vector<OpCase> cases;
  for (int width = 16; width <= kWidestForm; width += 16) {
    if (!CanRotate(width)) continue;
    cases.push_back(
        {.fused = Causal(16, width).WithForms(Form::kInt8, Form::kInt8), .shape = {1, {3, 5}}});
  }
  cases.push_back({.fused = Residual(16).WithForms(Form::kInt8, Form::kInt8),
                   .shape = {3, {2, 3}},
                   .jobs = 19});
  Check(cases);
}

VAESTREAM_ON_INT8_TARGETS(Int8Test);

using LargeOperatorsTest = OperatorsTest;

TEST_P(LargeOperatorsTest, Wan21At832x480) {
  const auto at = [](const Fused& fused, int frames, int scale) {
    return OpCase{
        .fused = fused, .shape = {frames, Extent{60, 104}.Scaled(scale)}, .sampled_pixels = 24};
  };
  Check({at(Attend(384), 1, 1), at(Residual(384), 1, 1), at(TimeSplit(384), 2, 2),
         at(Residual(384), 2, 2), at(Upsampled(384, 192), 4, 2), at(Causal(192, 192), 4, 4),
         at(Residual(192), 4, 4), at(Upsampled(192, 96), 4, 4), at(Causal(96, 96), 4, 8),
         at(Residual(96), 4, 8), at(Last(96), 4, 8)});
}

TEST_P(LargeOperatorsTest, FormsAtFullSize) {
  std::vector<OpCase> cases;
  const auto add = [&](int width, int frames, Extent extent) {
    Form winograd = width == 96 ? Form::kWinograd4 : Form::kNested4x4;
    if (frames != 4) winograd = frames == 2 ? Form::kNested2x4 : Form::kBands;
    const Form tall = frames == 2 ? Form::kNested2x6 : Form::kNested4x6;
    for (const Form form : {winograd, Form::kInt8, tall}) {
      if (form == tall && (width < 256 || frames != TileFrames(tall))) continue;
      cases.push_back({.fused = Residual(width).WithForms(form, form),
                       .shape = {frames, extent},
                       .sampled_pixels = 8});
    }
  };
  add(96, 4, {480, 832});
  add(192, 4, {240, 416});
  add(384, 2, {120, 208});
  add(256, 4, {352, 640});
  add(512, 4, {176, 320});
  add(1024, 2, {88, 160});
  add(1024, 1, {44, 80});
  add(384, 1, {60, 104});
  add(128, 8, {256, 384});
  add(256, 8, {128, 192});
  for (const Fused& fused : LastStage(96)) {
    // The far corner lies past 2^31 bytes.
    const int scale = fused.shapes().back().scale;
    cases.push_back(
        {.fused = fused, .shape = {4, {3000 / scale, 4000 / scale}}, .sampled_pixels = 8});
  }
  cases.push_back({.fused = LastOfPatches(256), .shape = {4, {352, 640}}, .sampled_pixels = 16});
  Check(cases);
}

TEST_P(LargeOperatorsTest, Ltx2BlockAt1536x1024) {
  std::vector<OpCase> cases;
  for (const Fused& fused : Block()) {
    cases.push_back({.fused = fused, .shape = {8, {256, 384}}, .sampled_pixels = 4});
  }
  Check(cases);
}

// The far corner of each frame is always among the pixels that are checked.
TEST_P(LargeOperatorsTest, PastThirtyTwoBitIndices) {
  Check({{.fused = Upsampled(192, 96), .shape = {4, {720, 1280}}, .sampled_pixels = 16},
         {.fused = Residual(96), .shape = {4, {1448, 2600}}, .sampled_pixels = 16},
         {.fused = Last(96), .shape = {4, {1448, 2600}}, .sampled_pixels = 16},
         {.fused = Attend(384), .shape = {1, {180, 320}}, .magnitude = 3, .sampled_pixels = 4}});
}

TEST_P(LargeOperatorsTest, OneFramePastThirtyTwoBitIndicesIsRightOrRefused) {
  const OpCase test = {.fused = Pointwise(8, 608).Raw().NormSilu(),
                       .shape = {1, {1440, 2560}},
                       .sampled_pixels = 16};
  if (GetParam().precision != Precision::kFp32) return Check({test});
  EXPECT_THAT(CheckOperator(*GetParam().Open().front(), test),
              Fails(absl::StatusCode::kResourceExhausted, "use fp16 or bf16"));
}

VAESTREAM_ON_GPU_TARGETS(LargeOperatorsTest);

}  // namespace
}  // namespace vaestream
