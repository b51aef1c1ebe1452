#ifndef VAESTREAM_DECODER_GRAPH_WEIGHT_SOURCE_H_
#define VAESTREAM_DECODER_GRAPH_WEIGHT_SOURCE_H_

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "decoder/checkpoint/checkpoint.h"
#include "kernels/sets/operator.h"

namespace vaestream {

// The channels that a tensor of `width` has on the device. The extra ones are always zero.
constexpr int PaddedWidth(int width) { return RoundUp(width, kChannelAlignment); }

// A convolution as the checkpoint has it: `blocks` runs of `out` filters.
struct ConvShape {
  int in = 0;
  int out = 0;
  int blocks = 1;
  int time_taps = 1;
  int space_taps = 1;
  bool is_2d = false;  // The tensor has no time axis.
};

// Hands out each of a checkpoint's tensors once, checked and laid out for the operators.
class WeightSource {
 public:
  explicit WeightSource(Checkpoint& checkpoint) : tensors_(checkpoint.tensors) {}

  // Whether any tensor of the module `name` is left.
  bool Has(const std::string& name) const;

  // The extent of one axis of the convolution `name`.
  absl::StatusOr<int> Width(const std::string& name, int axis) const;

  absl::StatusOr<OpWeights> TakeConv(const std::string& name, const ConvShape& shape);
  // With sqrt(width) folded in.
  absl::StatusOr<std::vector<float>> TakeGamma(const std::string& name, int width, bool is_2d);

  // An error that names a tensor that nothing took.
  absl::Status CheckAllTaken() const;

 private:
  absl::StatusOr<std::vector<float>> Take(const std::string& name,
                                          const std::vector<int64_t>& shape);

  decltype(Checkpoint::tensors)& tensors_;
};

}  // namespace vaestream

#endif  // VAESTREAM_DECODER_GRAPH_WEIGHT_SOURCE_H_
