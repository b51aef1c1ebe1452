// Winograd's F(m,3) along one axis. m outputs need m + 2 inputs and 3m products. Mixed into m + 2
// points, they need one product for each point:
//
//   outputs = output * [ (filter * taps)[j] times (input * inputs)[j] ]
//
// Along time, a product is a convolution in space. Down a frame, it is one along the row. So a norm
// writes points, the next operator convolves each with a filter of its own, and its epilogue mixes
// the results back into frames.
#ifndef VAESTREAM_KERNELS_FORMS_WINOGRAD_H_
#define VAESTREAM_KERNELS_FORMS_WINOGRAD_H_

#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "kernels/forms/form.h"
#include "kernels/forms/transform.h"
#include "kernels/ops/conv.h"

namespace vaestream {

// The absolute values in each row of `input` and `filter` sum to 1 at most. So no point is larger
// than a frame, and no product larger than a direct convolution's could be: fp16 loses no headroom.
struct Winograd {
  double input[kMostPoints][kMostPoints] = {};
  double filter[kMostPoints][3] = {};
  double output[kMostOutputs][kMostPoints] = {};
  // Gives back the inputs, all but the first and the last, from the points between those two.
  double inverse[kMostOutputs][kMostOutputs] = {};

  // `outputs` is 2, 4 or 6.
  explicit Winograd(int outputs);

  // That of a form with tiles. `filter` has a row, and `output` a column, for each of its products.
  static Winograd AlongTime(Form form);

  Transform ForKernels() const;

 private:
  Winograd() = default;
  static Winograd ShortReach();
};

// The point that a product along time reads. Only Form::kShortReach4 has a seventh.
constexpr int PointOf(int product) { return product == 6 ? 4 : product; }

// The convolution of one point in time: `conv` without its taps in time.
Conv PointConv(Conv conv);

// The filter of PointConv for one product of a form with tiles. The last point's is the last tap
// itself, which is all that a clip's first frame needs.
std::vector<float> PointFilter(const Conv& conv, std::span<const float> filter, Form form,
                               int product);

// Visits the filter of each plane of each page that a launch reads in `form`, which has bands. Each
// is [out_channels, time taps, 3 columns, in_channels], with one tap in time if `form` has tiles.
absl::Status ForEachPlaneFilter(const Conv& conv, std::span<const float> filter, Form form,
                                absl::FunctionRef<absl::Status(std::span<const float>)> visit);

}  // namespace vaestream

#endif  // VAESTREAM_KERNELS_FORMS_WINOGRAD_H_
