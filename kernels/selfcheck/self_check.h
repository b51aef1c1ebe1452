#ifndef VAESTREAM_KERNELS_SELFCHECK_SELF_CHECK_H_
#define VAESTREAM_KERNELS_SELFCHECK_SELF_CHECK_H_

#include "absl/status/status.h"
#include "kernels/sets/operator.h"

namespace vaestream {

// Checks every kernel that `set` lists for `fused`, on small frames. A set must pass before it
// decodes anything.
absl::Status SelfCheck(OperatorSet& set, const Fused& fused);

}  // namespace vaestream

#endif  // VAESTREAM_KERNELS_SELFCHECK_SELF_CHECK_H_
