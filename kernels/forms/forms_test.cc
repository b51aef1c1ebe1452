// The arithmetic of the forms, against its definitions.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "kernels/forms/quantize.h"
#include "kernels/forms/winograd.h"
#include "kernels/selfcheck/seeded.h"

namespace vaestream {
namespace {

// A GPU's kernels apply the matrices this way, which skips their zeros and their repeats.
template <int kOutputs>
void ExpectTheDirectCorrelation() {
  const Winograd winograd(kOutputs);
  const Transform transform = winograd.ForKernels();
  const std::vector<float> taps = SeededValues(1, 3, 1);
  float inputs[kOutputs + 2], points[kOutputs + 2], outputs[kOutputs];
  std::ranges::copy(SeededValues(2, kOutputs + 2, 1), inputs);
  transform.ToPoints(inputs, points);
  for (int i = 0; i < kOutputs; ++i) {
    EXPECT_NEAR(std::inner_product(points + 1, points + 1 + kOutputs, transform.inverse[i], 0.0),
                inputs[i + 1], 2e-6);
  }
  for (int j = 0; j < kOutputs + 2; ++j) {
    points[j] *=
        static_cast<float>(std::inner_product(taps.begin(), taps.end(), winograd.filter[j], 0.0));
  }
  transform.FromPoints(points, outputs);
  for (int i = 0; i < kOutputs; ++i) {
    EXPECT_NEAR(outputs[i], std::inner_product(taps.begin(), taps.end(), inputs + i, 0.0), 2e-6);
  }
}

TEST(TransformTest, GivesTheDirectCorrelationAndItsInputsBack) {
  ExpectTheDirectCorrelation<2>();
  ExpectTheDirectCorrelation<4>();
  ExpectTheDirectCorrelation<6>();
}

// The four outputs, from the matrices as a kernel applies them.
std::vector<float> ShortReachOutputs(const float (&inputs)[6], std::span<const float> taps) {
  const Winograd winograd = Winograd::AlongTime(Form::kShortReach4);
  float points[6];
  winograd.ForKernels().ToShortReachPoints(inputs, points);
  std::vector<float> outputs(4);
  const auto add = [&](int product, std::initializer_list<int> reached) {
    const double sum = points[PointOf(product)] *
                       std::inner_product(taps.begin(), taps.end(), winograd.filter[product], 0.0);
    for (const int t : reached) outputs[t] += static_cast<float>(winograd.output[t][product] * sum);
  };
  for (const int product : {1, 2, 3}) add(product, {0, 1, 2, 3});
  add(0, {0});
  add(4, {1});
  add(5, {3});
  add(6, {0});
  return outputs;
}

TEST(TransformTest, AShortReachGivesItsLastTwoOutputsWithoutTheFirstTwoInputs) {
  const std::vector<float> taps = SeededValues(1, 3, 1);
  float inputs[6];
  std::ranges::copy(SeededValues(2, 6, 1), inputs);
  const std::vector<float> outputs = ShortReachOutputs(inputs, taps);
  for (int t = 0; t < 4; ++t) {
    EXPECT_NEAR(outputs[t], std::inner_product(taps.begin(), taps.end(), inputs + t, 0.0), 2e-6);
  }
  inputs[0] = inputs[1] = NAN;
  EXPECT_THAT(ShortReachOutputs(inputs, taps),
              testing::ElementsAre(testing::IsNan(), testing::IsNan(), outputs[2], outputs[3]));
}

TEST(TransformTest, OppositePointsDifferOnlyInSignAndNoneLosesHeadroom) {
  const auto absolute_sum = [](std::span<const double> row) {
    return std::transform_reduce(row.begin(), row.end(), 0.0, std::plus(),
                                 [](double value) { return std::abs(value); });
  };
  for (const Form form : {Form::kWinograd2, Form::kWinograd4, Form::kShortReach4}) {
    const Winograd winograd = Winograd::AlongTime(form);
    for (int t = 0; t < TileFrames(form); ++t) {
      EXPECT_NEAR(winograd.output[t][2], (t % 2 == 0 ? 1 : -1) * winograd.output[t][1], 1e-12);
    }
    for (int product = 0; product < ProductsPerTile(form); ++product) {
      EXPECT_LE(absolute_sum(winograd.input[PointOf(product)]), 1 + 1e-12);
      EXPECT_LE(absolute_sum(winograd.filter[product]), 1 + 1e-12);
    }
  }
}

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

}  // namespace
}  // namespace vaestream
