// Operators that compute nothing, and only say which frames a value has. No kernel runs them: the
// schedule hands their readers the right pages.
#ifndef VAESTREAM_KERNELS_OPS_VIEWS_H_
#define VAESTREAM_KERNELS_OPS_VIEWS_H_

#include <string>

#include "absl/status/statusor.h"
#include "kernels/ops/operands.h"

namespace vaestream {

// Frames that come from outside: a graph's latents, or an operand of a fused kernel.
struct Input {
  static constexpr int kInputs = 0;

  int channels = 0;
  int scale = 1;  // Its size over that of the first input.

  static std::string Describe() { return "input"; }
  absl::StatusOr<ValueShape> Shape(Shapes /*inputs*/) const { return ValueShape{channels, scale}; }
  auto operator<=>(const Input&) const = default;
};

// x[count:] along time.
struct DropFrames {
  static constexpr int kInputs = 1;

  int count = 0;

  std::string Describe() const;
  absl::StatusOr<ValueShape> Shape(Shapes inputs) const;
  auto operator<=>(const DropFrames&) const = default;
};

// cat(head[:count], rest) along time, for the inputs (head, rest).
struct PrependFrames {
  static constexpr int kInputs = 2;

  int count = 0;

  std::string Describe() const;
  absl::StatusOr<ValueShape> Shape(Shapes inputs) const;
  auto operator<=>(const PrependFrames&) const = default;
};

// Repeats the clip's last frame: as if the clip had at least `least_latents`, and `count` times
// more. Only an operator that computes may read it.
struct RepeatLastFrame {
  static constexpr int kInputs = 1;

  int count = 0;
  int least_latents = 1;

  std::string Describe() const;
  absl::StatusOr<ValueShape> Shape(Shapes inputs) const;
  auto operator<=>(const RepeatLastFrame&) const = default;
};

// Takes back such frames from the end: `count`, and those that made a clip longer than
// `least_latents`.
struct CutFrames {
  static constexpr int kInputs = 1;

  int count = 0;
  int least_latents = 1;

  std::string Describe() const;
  absl::StatusOr<ValueShape> Shape(Shapes inputs) const;
  auto operator<=>(const CutFrames&) const = default;
};

}  // namespace vaestream

#endif  // VAESTREAM_KERNELS_OPS_VIEWS_H_
