// Runs a set's kernels on seeded data, and compares them with the references of kernels/ops.
#ifndef VAESTREAM_KERNELS_SELFCHECK_CHECK_OPERATOR_H_
#define VAESTREAM_KERNELS_SELFCHECK_CHECK_OPERATOR_H_

#include <vector>

#include "absl/status/statusor.h"
#include "kernels/selfcheck/op_case.h"
#include "kernels/sets/operator.h"

namespace vaestream {

// Runs each kernel that the set lists for the case. DATA_LOSS, with the kernel and the first wrong
// value, if a result is off by more than rounding allows or a buffer's margin is written.
absl::Status CheckOperator(OperatorSet& set, const OpCase& test);

// The same for the one kernel that the set picks for the case's shape.
absl::Status CheckPickedKernel(OperatorSet& set, const OpCase& test);

// The time of each kernel that the set picks for the case, over `rounds` runs.
absl::StatusOr<std::vector<Timeline::Row>> TimeOperator(OperatorSet& set, const OpCase& test,
                                                        int rounds);

}  // namespace vaestream

#endif  // VAESTREAM_KERNELS_SELFCHECK_CHECK_OPERATOR_H_
