#ifndef VAESTREAM_KERNELS_SELFCHECK_SELF_CHECK_H_
#define VAESTREAM_KERNELS_SELFCHECK_SELF_CHECK_H_

#include "absl/status/status.h"
#include "kernels/sets/operator.h"

namespace vaestream {

// Checks every kernel that `set` lists for `fused`, on small frames. A set must pass before it
// decodes anything.
absl::Status SelfCheck(OperatorSet& set, const Fused& fused);

// Checks a few pixels of what `set` picks for `shape`. Libraries choose their algorithms by size,
// and a kernel's walk over its tiles depends on it too.
absl::Status SelfCheckAt(OperatorSet& set, const Fused& fused, LaunchShape shape);

}  // namespace vaestream

#endif  // VAESTREAM_KERNELS_SELFCHECK_SELF_CHECK_H_
