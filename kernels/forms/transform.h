// The matrices of winograd.h as kernels apply them. The nodes are 0, pairs of opposite ones, and
// infinity. So half of each matrix is zero or repeats the other half, but for a sign.
#ifndef VAESTREAM_KERNELS_FORMS_TRANSFORM_H_
#define VAESTREAM_KERNELS_FORMS_TRANSFORM_H_

#include "kernels/device/host_device.h"

namespace vaestream {

inline constexpr int kMostOutputs = 6;
inline constexpr int kMostPoints = kMostOutputs + 2;

struct Transform {
  float input[kMostPoints][kMostPoints] = {};
  float output[kMostOutputs][kMostPoints] = {};
  float inverse[kMostOutputs][kMostOutputs] = {};

  template <int kPoints>
  VAESTREAM_HOST_DEVICE void ToPoints(const float (&values)[kPoints],
                                      float (&points)[kPoints]) const {
    points[0] = EveryOther(0, values, 0, kPoints);
    for (int j = 1; j < kPoints - 1; j += 2) {
      const float even = EveryOther(j, values, 2, kPoints);
      const float odd = EveryOther(j, values, 1, kPoints - 1);
      points[j] = even + odd;
      points[j + 1] = even - odd;
    }
    points[kPoints - 1] = EveryOther(kPoints - 1, values, 1, kPoints);
  }

  // The same for Form::kShortReach4, whose zeros lie elsewhere. They must be skipped, since a
  // rebuild may leave anything in the first two values.
  VAESTREAM_HOST_DEVICE void ToShortReachPoints(const float (&values)[6],
                                                float (&points)[6]) const {
    points[0] = EveryOther(0, values, 0, 5);
    for (int j = 1; j < 6; ++j) {
      points[j] = EveryOther(j, values, 2, 5) + input[j][3] * values[3];
    }
    points[4] += input[4][1] * values[1];
    points[5] += input[5][5] * values[5];
  }

  // All but the shares of the first point and the last, which reach only the first output and the
  // last. `inner` are the points between those two.
  template <int kOutputs>
  VAESTREAM_HOST_DEVICE void FromInnerPoints(const float* inner, float (&values)[kOutputs]) const {
    for (int j = 0; j < kOutputs; j += 2) {
      const float by_parity[] = {inner[j] + inner[j + 1], inner[j] - inner[j + 1]};
      for (int i = 0; i < kOutputs; ++i) {
        const float share = output[i][j + 1] * by_parity[i % 2];
        values[i] = j == 0 ? share : values[i] + share;
      }
    }
  }

  template <int kOutputs>
  VAESTREAM_HOST_DEVICE void FromPoints(const float (&points)[kOutputs + 2],
                                        float (&values)[kOutputs]) const {
    FromInnerPoints(points + 1, values);
    values[0] += output[0][0] * points[0];
    values[kOutputs - 1] += output[kOutputs - 1][kOutputs + 1] * points[kOutputs + 1];
  }

 private:
  VAESTREAM_HOST_DEVICE float EveryOther(int point, const float* values, int first, int end) const {
    float sum = input[point][first] * values[first];
    for (int i = first + 2; i < end; i += 2) sum += input[point][i] * values[i];
    return sum;
  }
};

}  // namespace vaestream

#endif  // VAESTREAM_KERNELS_FORMS_TRANSFORM_H_
