// The arithmetic of the forms, against its definitions.
#include <algorithm>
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
