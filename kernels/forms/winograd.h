// Winograd's F(m,3) along time. The m frames of a step need m + 2 input frames and 3m convolutions
// in space. Mixed into m + 2 points, they need one for each point:
//
//   frames = output * [ (filter * taps)[j] convolved with (input * (history, frames))[j] ]
//
// So a norm writes points, the next operator convolves each with a filter of its own, and its
// epilogue mixes the results back into frames.
#ifndef VAESTREAM_KERNELS_FORMS_WINOGRAD_H_
#define VAESTREAM_KERNELS_FORMS_WINOGRAD_H_

#include <span>
#include <vector>

#include "kernels/ops/conv.h"

namespace vaestream {

// The absolute values in each row of `input` and `filter` sum to 1. So no point is larger than a
// frame, and no product larger than a direct convolution's could be: fp16 loses no headroom.
struct Winograd {
  static constexpr int kMostFrames = 4;
  static constexpr int kMostPoints = kMostFrames + 2;

  double input[kMostPoints][kMostPoints] = {};
  double filter[kMostPoints][3] = {};
  double output[kMostFrames][kMostPoints] = {};

  // `frames` is 2 or 4.
  explicit Winograd(int frames);
};

// The convolution of one point: `conv` without its taps in time.
Conv PointConv(Conv conv);

// The filter of PointConv for one point of a tile of `frames`. The last point's is the last tap
// itself, which is all that a clip's first frame needs.
std::vector<float> PointFilter(const Conv& conv, std::span<const float> filter, int frames,
                               int point);

}  // namespace vaestream

#endif  // VAESTREAM_KERNELS_FORMS_WINOGRAD_H_
