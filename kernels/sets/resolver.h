// Decides which operator sets to try, from facts about the machine. Touches no device.
#ifndef VAESTREAM_KERNELS_SETS_RESOLVER_H_
#define VAESTREAM_KERNELS_SETS_RESOLVER_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "formats/dtype.h"
#include "kernels/sets/operator.h"

namespace vaestream {

enum class SetId : uint8_t { kCpu, kCuda, kSm90 };

// "cpu", "cuda" or "sm90".
std::string_view Name(SetId set);

struct GpuFacts {
  std::string name;
  int major = 0;  // Compute capability.
  int minor = 0;
};

// What the operator asked for. Unset means "choose".
struct OperatorRequest {
  std::optional<SetId> set;
  std::optional<DType> precision;
  bool int8 = false;  // The large convolutions take 8 bits, and `precision` is that of the rest.
};

// Which form the input of a causal convolution takes.
struct FormRule {
  bool int8 = false;
  int least_winograd_width = kWidestForm + 1;

  // `frames` is how many the convolution makes in one step.
  Form For(const OpSpec& spec, int frames) const;
};

struct Resolution {
  std::vector<SetId> sets;  // Best first.
  DType gpu_precision = DType::kFp16;
  FormRule forms;      // Suits the best set. Later ones run or decline them.
  std::string reason;  // For the log.
};

// `gpu` is the GPU, or the reason why there is none. FAILED_PRECONDITION if the request cannot be
// met on this machine.
absl::StatusOr<Resolution> Resolve(const absl::StatusOr<GpuFacts>& gpu, OperatorRequest request);

}  // namespace vaestream

#endif  // VAESTREAM_KERNELS_SETS_RESOLVER_H_
