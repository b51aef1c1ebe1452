// Every operator of every set against the plain reference. With VAESTREAM_TIME_OPERATORS set, each
// case is also timed, and a row is printed for each of its kernels.
#include <cmath>
#include <cstdlib>
#include <random>

#include "absl/strings/str_format.h"
#include "kernels/forms/quantize.h"
#include "kernels/selfcheck/test_bed.h"
#include "kernels/sets/backend.h"
#include "kernels/test_util/targets.h"

namespace vaestream {
namespace {

OpSpec Causal(int in, int out) {
  return {
      .in_channels = in, .out_channels = out, .time_taps = 3, .space_taps = 3, .norm = Norm::kSilu};
}

OpSpec Residual(int width) {
  OpSpec spec = Causal(width, width);
  spec.residual = spec.raw = true;
  return spec;
}

OpSpec Last(int width) {
  return {.in_channels = width, .out_channels = 8, .time_taps = 3, .space_taps = 3, .pixels = true};
}

OpSpec LastOfPatches(int width) {
  OpSpec spec = Last(width);
  spec.out_channels = 16;
  spec.patch = 2;
  return spec;
}

OpSpec Spread(int in, int out, int time_split) {
  return {.kind = OpKind::kSpread,
          .in_channels = in,
          .out_channels = out,
          .upsample = 2,
          .time_split = time_split,
          .repeats = out * time_split * 4 / in,
          .raw = true};
}

OpSpec WithForms(OpSpec spec, Form in, Form out) {
  spec.in_form = in;
  spec.out_form = out;
  return spec;
}

OpSpec Pointwise(int in, int out, Norm norm = Norm::kNone) {
  return {.in_channels = in, .out_channels = out, .raw = true, .norm = norm};
}

OpSpec Upsampled(int in, int out, int factor = 2) {
  OpSpec spec = Pointwise(in, out, Norm::kSilu);
  spec.space_taps = 3;
  spec.upsample = factor;
  return spec;
}

OpSpec TimeSplit(int width) {
  return {
      .in_channels = width, .out_channels = width, .time_taps = 3, .time_split = 2, .raw = true};
}

OpSpec Attention(int width) {
  return {.kind = OpKind::kAttention,
          .in_channels = 3 * width,
          .out_channels = width,
          .attention_scale = 1 / std::sqrt(static_cast<float>(width)),
          .raw = true};
}

// One of each kind of layer, at Wan 2.1's widths if `unit` is 96.
std::vector<OpSpec> Layers(int unit) {
  OpSpec projection = Pointwise(4 * unit, 4 * unit, Norm::kSilu);
  projection.residual = true;
  OpSpec before_attention = Residual(4 * unit);
  before_attention.norm = Norm::kPlain;
  OpSpec before_upsampling = Residual(2 * unit);
  before_upsampling.norm = Norm::kNone;
  OpSpec before_last = Residual(unit);
  before_last.raw = false;
  return {Pointwise(16, 16),
          Causal(16, 4 * unit),
          before_attention,
          Pointwise(4 * unit, 12 * unit),
          Attention(4 * unit),
          projection,
          TimeSplit(4 * unit),
          Upsampled(4 * unit, 2 * unit),
          Causal(2 * unit, 4 * unit),
          Pointwise(2 * unit, 4 * unit),
          Residual(4 * unit),
          Residual(2 * unit),
          before_upsampling,
          Upsampled(2 * unit, unit),
          Causal(unit, unit),
          Residual(unit),
          before_last,
          Last(unit)};
}

// Each way into, through and out of `form`.
std::vector<OpSpec> LayersOfForm(int width, Form form) {
  OpSpec with_shortcut = Upsampled(16, width);
  with_shortcut.residual = true;
  OpSpec before_upsampling = Residual(width);
  before_upsampling.norm = Norm::kNone;
  OpSpec before_last = Residual(width);
  before_last.raw = false;
  return {WithForms(with_shortcut, Form::kPlain, form),
          WithForms(Causal(16, width), Form::kPlain, form),
          WithForms(Causal(width, width), form, form),
          WithForms(Residual(width), form, form),
          WithForms(before_upsampling, form, Form::kPlain),
          WithForms(before_last, form, Form::kPlain)};
}

class OperatorsTest : public TargetTest {
 protected:
  // Cases that the set declines are left out, but there must be some that it takes.
  static void Check(const std::vector<OpCase>& cases) {
    const auto sets = Must(OpenSets(GetParam().request()));
    OperatorSet& set = *sets.front();
    int taken = 0;
    for (const OpCase& test : cases) {
      if (!set.CanUse(test.spec).ok()) continue;
      ++taken;
      const std::string name =
          absl::StrFormat("%s, %d x %d frames of %dx%d", Describe(test.spec), test.jobs,
                          test.shape.frames, test.shape.extent.width, test.shape.extent.height);
      EXPECT_THAT(CheckOperator(set, test), IsOk()) << name;
      if (std::getenv("VAESTREAM_TIME_OPERATORS") == nullptr) continue;
      for (const Timeline::Row& row : Must(TimeOperator(set, test, 41))) {
        absl::PrintF("%-70s %-10s %8.3f ms %7.1f TFLOP/s %5.0f GB/s\n", name, row.kernel, row.ms,
                     row.flops / row.ms / 1e9, row.bytes / row.ms / 1e6);
      }
    }
    EXPECT_GT(taken, 0);
  }
};

TEST_P(OperatorsTest, EveryLayerAtSizesThatNoTileDivides) {
  std::vector<OpCase> cases;
  for (const OpSpec& spec : Layers(8)) {
    for (const Extent extent : {Extent{1, 1}, {1, 7}, {45, 80}, {61, 107}}) {
      cases.push_back({.spec = spec, .shape = {2, extent}, .sampled_pixels = 100});
    }
  }
  for (const OpSpec& spec : Layers(96)) {
    cases.push_back({.spec = spec, .shape = {1, {1, 7}}, .absent_history = spec.history()});
    cases.push_back({.spec = spec, .shape = {2, {19, 37}}, .jobs = 2, .sampled_pixels = 12});
  }
  Check(cases);
}

TEST_P(OperatorsTest, Wan22Layers) {
  std::vector<OpCase> cases;
  for (const OpSpec& spec : {Spread(32, 32, 2), Spread(64, 32, 1), Spread(64, 16, 2),
                             Spread(16, 24, 1), LastOfPatches(8), LastOfPatches(256), Residual(128),
                             Residual(256), Upsampled(256, 256), TimeSplit(256)}) {
    cases.push_back({.spec = spec, .shape = {1, {1, 7}}, .absent_history = spec.history()});
    cases.push_back({.spec = spec, .shape = {4, {19, 37}}, .jobs = 2, .sampled_pixels = 12});
  }
  // More tasks than multiprocessors.
  cases.push_back({.spec = Pointwise(16, 256), .shape = {4, {88, 71}}, .sampled_pixels = 200});
  Check(cases);
}

TEST_P(OperatorsTest, DataMovesBitForBit) {
  OpSpec causal = Residual(96);
  causal.residual = false;
  std::vector<OpCase> cases;
  for (const OpSpec& spec : {causal, TimeSplit(24), TimeSplit(384), Upsampled(192, 96),
                             Upsampled(40, 16), Upsampled(8, 8, 3), Upsampled(16, 8, 4)}) {
    for (int absent = 0; absent <= spec.history(); ++absent) {
      cases.push_back(
          {.spec = spec, .shape = {4, {5, 11}}, .absent_history = absent, .copy_filter = true});
    }
  }
  Check(cases);
}

TEST_P(OperatorsTest, NormOfVanishingAndHugeVectors) {
  std::vector<OpCase> cases;
  for (const float magnitude : {0.0F, 1e-7F, 6e4F}) {
    for (const int width : {8, 96, 384}) {
      cases.push_back({.spec = Pointwise(width, width, Norm::kSilu),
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
    OpSpec spec = Pointwise(16, width, Norm::kSilu);
    spec.residual = true;
    cases.push_back({.spec = spec, .shape = {2, {3, 23}}});
  }
  Check(cases);
}

TEST_P(OperatorsTest, AttentionWithPoisonedScratch) {
  std::vector<OpCase> cases;
  for (const int width : {384, 1024}) {
    for (const Extent tokens : {Extent{1, 1}, {7, 9}, {64, 64}}) {
      // Large values make the softmax sharp, so that a wrong score shows.
      cases.push_back(
          {.spec = Attention(width), .shape = {1, tokens}, .magnitude = 3, .sampled_pixels = 30});
    }
  }
  // More than one block of queries.
  cases.push_back(
      {.spec = Attention(8), .shape = {1, {81, 83}}, .magnitude = 3, .sampled_pixels = 200});
  Check(cases);
}

TEST_P(OperatorsTest, EveryPixelFormat) {
  std::vector<OpCase> cases;
  for (const PixelFormat format :
       {PixelFormat::kRgb8, PixelFormat::kFloat16, PixelFormat::kFloat32}) {
    for (const int width : {16, 96}) {
      cases.push_back({.spec = Last(width), .shape = {4, {9, 35}}, .jobs = 2, .format = format});
    }
    cases.push_back({.spec = Last(8), .shape = {7, {3, 5}}, .format = format});
  }
  Check(cases);
}

TEST_P(OperatorsTest, MoreJobsThanOneLaunchTakes) {
  std::vector<OpCase> cases;
  for (const OpSpec& spec :
       {Residual(8), TimeSplit(8), Last(8), Pointwise(8, 200, Norm::kSilu), Attention(384)}) {
    cases.push_back({.spec = spec, .shape = {3, {2, 3}}, .jobs = 19});
  }
  Check(cases);
}

TEST_P(OperatorsTest, SeededRandomCases) {
  std::mt19937 random(7);
  const auto up_to = [&](int most) { return 1 + static_cast<int>(random() % most); };
  std::vector<OpCase> cases;
  for (int i = 0; i < 60; ++i) {
    const std::vector<OpSpec> layers = Layers(i % 4 == 0 ? 96 : 8 * up_to(4));
    const OpSpec& spec = layers[random() % layers.size()];
    cases.push_back({.spec = spec,
                     .shape = {up_to(4), {up_to(40), up_to(40)}},
                     .jobs = up_to(3),
                     .absent_history = up_to(spec.history() + 1) - 1,
                     .sampled_pixels = 8});
  }
  Check(cases);
}

TEST_P(OperatorsTest, RefusesWhatItCannotRun) {
  const auto sets = Must(OpenSets(GetParam().request()));
  OperatorSet& set = *sets.front();
  EXPECT_THAT(set.Make(Causal(12, 16), {}), Invalid("multiples of 8"));
  EXPECT_THAT(set.Make(Causal(96, 96), {}), Invalid("wrong size"));
  for (const OpShape shape : {OpShape{9, {4, 4}}, {1, {0, 4}}, {1, {1 << 16, 1 << 16}}}) {
    EXPECT_THAT(CheckOperator(set, {.spec = Causal(96, 96), .shape = shape}),
                Invalid("cannot take"));
  }
}

VAESTREAM_ON_ALL_TARGETS(OperatorsTest);

using WinogradTest = OperatorsTest;

TEST_P(WinogradTest, GivesTheDirectConvolution) {
  std::vector<OpCase> cases;
  for (const Form form : {Form::kWinograd2, Form::kWinograd4}) {
    for (const int width : {8, 40, 96, 192, 256}) {
      for (const OpSpec& spec : LayersOfForm(width, form)) {
        cases.push_back({.spec = spec, .shape = {1, {3, 7}}, .sampled_pixels = 4});
        cases.push_back(
            {.spec = spec, .shape = {TileFrames(form), {9, 19}}, .jobs = 3, .sampled_pixels = 4});
      }
    }
  }
  Check(cases);
}

TEST_P(WinogradTest, AnyWidthAndManyJobs) {
  std::vector<OpCase> cases;
  for (const Form form : {Form::kWinograd2, Form::kWinograd4}) {
    const int frames = TileFrames(form);
    for (const int width : {24, 72, 384, 512, 520, 1024}) {
      cases.push_back(
          {.spec = WithForms(Causal(16, width), form, form), .shape = {frames, {3, 5}}});
    }
    cases.push_back(
        {.spec = WithForms(Residual(8), form, form), .shape = {frames, {2, 3}}, .jobs = 19});
  }
  Check(cases);
}

// The sums come within a factor of two of the largest fp16, as a direct convolution's would.
TEST_P(WinogradTest, LosesNoHeadroom) {
  std::vector<OpCase> cases;
  for (const Form form : {Form::kWinograd2, Form::kWinograd4}) {
    cases.push_back({.spec = WithForms(Residual(32), form, Form::kPlain),
                     .shape = {TileFrames(form), {9, 9}},
                     .magnitude = 1.5e4});
  }
  Check(cases);
}

VAESTREAM_ON_WINOGRAD_TARGETS(WinogradTest);

using Int8Test = OperatorsTest;

TEST_P(Int8Test, GivesTheConvolutionOfTheRoundedValues) {
  std::vector<OpCase> cases;
  for (const int width : {16, 48, 80, 96, 112, 192, 256}) {
    for (const OpSpec& spec : LayersOfForm(width, Form::kInt8)) {
      cases.push_back({.spec = spec, .shape = {1, {1, 7}}, .absent_history = spec.history()});
      cases.push_back({.spec = spec, .shape = {2, {9, 35}}, .jobs = 2, .sampled_pixels = 4});
    }
  }
  Check(cases);
}

TEST_P(Int8Test, AnyWidthAndManyJobs) {
  std::vector<OpCase> cases;
  for (int width = 16; width <= kWidestForm; width += 16) {
    if (!CanRotate(width)) continue;
    cases.push_back(
        {.spec = WithForms(Causal(16, width), Form::kInt8, Form::kInt8), .shape = {1, {3, 5}}});
  }
  cases.push_back({.spec = WithForms(Residual(16), Form::kInt8, Form::kInt8),
                   .shape = {3, {2, 3}},
                   .jobs = 19});
  Check(cases);
}

VAESTREAM_ON_INT8_TARGETS(Int8Test);

// Hadamard's property: every entry has the same size, and the columns are orthonormal.
TEST(RotationTest, IsHadamardAtEveryWidthThatItTakes) {
  for (const int width : {16, 48, 80, 96, 112, 160, 192, 224, 256, 384, 640, 1024}) {
    ASSERT_TRUE(CanRotate(width)) << width;
    for (int c = 0; c < width; ++c) {
      std::vector<float> unit(width);
      unit[c] = 1;
      std::vector<float> column = unit;
      Rotate(column);
      const auto [least, most] = std::ranges::minmax(column, {}, [](float v) { return v * v; });
      ASSERT_NEAR(least * least * width, 1, 1e-5) << width;
      ASSERT_NEAR(most * most * width, 1, 1e-5) << width;
      Rotate(column, /*inverse=*/true);
      ASSERT_THAT(column, testing::Pointwise(testing::FloatNear(1e-5), unit)) << width;
    }
  }
  for (const int width : {8, 24, 72, 144, 2048}) EXPECT_FALSE(CanRotate(width)) << width;
}

using LargeOperatorsTest = OperatorsTest;

TEST_P(LargeOperatorsTest, Wan21At832x480) {
  const auto at = [](const OpSpec& spec, int frames, int scale) {
    return OpCase{
        .spec = spec, .shape = {frames, Extent{60, 104}.Scaled(scale)}, .sampled_pixels = 24};
  };
  Check({at(Attention(384), 1, 1), at(Residual(384), 1, 1), at(TimeSplit(384), 2, 2),
         at(Residual(384), 2, 2), at(Upsampled(384, 192), 4, 2), at(Causal(192, 192), 4, 4),
         at(Residual(192), 4, 4), at(Upsampled(192, 96), 4, 4), at(Causal(96, 96), 4, 8),
         at(Residual(96), 4, 8), at(Last(96), 4, 8)});
}

TEST_P(LargeOperatorsTest, FormsAtFullSize) {
  std::vector<OpCase> cases;
  const auto add = [&](int width, int frames, Extent extent) {
    const Form winograd = frames == 2 ? Form::kWinograd2 : Form::kWinograd4;
    for (const Form form : {winograd, Form::kInt8}) {
      cases.push_back({.spec = WithForms(Residual(width), form, form),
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
  cases.push_back({.spec = LastOfPatches(256), .shape = {4, {352, 640}}, .sampled_pixels = 16});
  Check(cases);
}

// The far corner of each frame is always among the pixels that are checked.
TEST_P(LargeOperatorsTest, PastThirtyTwoBitIndices) {
  Check({{.spec = Upsampled(192, 96), .shape = {4, {720, 1280}}, .sampled_pixels = 16},
         {.spec = Residual(96), .shape = {4, {1448, 2600}}, .sampled_pixels = 16},
         {.spec = Last(96), .shape = {4, {1448, 2600}}, .sampled_pixels = 16},
         {.spec = Attention(384), .shape = {1, {180, 320}}, .magnitude = 3, .sampled_pixels = 4}});
}

TEST_P(LargeOperatorsTest, OneFramePastThirtyTwoBitIndicesIsRightOrRefused) {
  const OpCase test = {
      .spec = Pointwise(8, 608, Norm::kSilu), .shape = {1, {1440, 2560}}, .sampled_pixels = 16};
  if (GetParam().precision != DType::kFp32) return Check({test});
  EXPECT_THAT(CheckOperator(*Must(OpenSets(GetParam().request())).front(), test),
              Fails(absl::StatusCode::kResourceExhausted, "use fp16 or bf16"));
}

VAESTREAM_ON_GPU_TARGETS(LargeOperatorsTest);

}  // namespace
}  // namespace vaestream
