// Runs one operator on seeded data and compares it with reference.h. The start-up self-check and
// the operator tests are both tables of these cases.
#ifndef VAESTREAM_KERNELS_SELFCHECK_TEST_BED_H_
#define VAESTREAM_KERNELS_SELFCHECK_TEST_BED_H_

#include <vector>

#include "absl/status/statusor.h"
#include "kernels/sets/operator.h"

namespace vaestream {

struct OpCase {
  OpSpec spec;
  OpShape shape;
  int jobs = 1;
  int absent_history = 0;  // How many of the oldest frames are null.
  // Each filter copies one input value and the bias is zero, so `raw` must match bit for bit.
  bool copy_filter = false;
  float magnitude = 1;  // Of the inputs and the residual.
  PixelFormat format = PixelFormat::kRgb8;
  // A frame with more pixels is checked at its corners and at about this many others.
  int sampled_pixels = 1024;
};

// DATA_LOSS, with the first wrong value, if the result is off by more than rounding allows or a
// buffer's margin is written.
absl::Status CheckOperator(OperatorSet& set, const OpCase& test);

// The time of each kernel of the operator, over `rounds` runs.
absl::StatusOr<std::vector<Timeline::Row>> TimeOperator(OperatorSet& set, const OpCase& test,
                                                        int rounds);

}  // namespace vaestream

#endif  // VAESTREAM_KERNELS_SELFCHECK_TEST_BED_H_
