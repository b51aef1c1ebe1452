#include "kernels/ops/views.h"

#include "absl/strings/str_cat.h"

namespace vaestream {
namespace {

// The shortest clip must have the frames that an operator counts off.
absl::Status CheckCount(int count, const ValueShape& shape) {
  if (count >= 1 && count <= shape.frames(1)) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat("the count must be from 1 to ", shape.frames(1),
                                                 ", the frames that one latent gives here"));
}

}  // namespace

std::string DropFrames::Describe() const { return absl::StrCat("drop ", count); }

absl::StatusOr<ValueShape> DropFrames::Shape(Shapes inputs) const {
  ValueShape shape = inputs[0];
  if (absl::Status status = CheckCount(count, shape); !status.ok()) return status;
  shape.offset -= count;
  return shape;
}

std::string PrependFrames::Describe() const { return absl::StrCat("prepend ", count); }

absl::StatusOr<ValueShape> PrependFrames::Shape(Shapes inputs) const {
  ValueShape shape = inputs[1];
  if (inputs[0].channels != shape.channels || inputs[0].scale != shape.scale) {
    return absl::InvalidArgumentError("its inputs' frames differ in shape");
  }
  if (absl::Status status = CheckCount(count, inputs[0]); !status.ok()) return status;
  shape.offset += count;
  return shape;
}

std::string RepeatLastFrame::Describe() const { return absl::StrCat("repeat last ", count); }

absl::StatusOr<ValueShape> RepeatLastFrame::Shape(Shapes inputs) const {
  ValueShape shape = inputs[0];
  if (count < 0 || least_latents < shape.least_latents || shape.frames(1) < 1) {
    return absl::InvalidArgumentError("it needs a frame to repeat, and cannot shorten a clip");
  }
  shape.offset += count;
  shape.least_latents = least_latents;
  return shape;
}

std::string CutFrames::Describe() const { return absl::StrCat("cut ", count); }

absl::StatusOr<ValueShape> CutFrames::Shape(Shapes inputs) const {
  ValueShape shape = inputs[0];
  shape.offset -= count;
  shape.least_latents = least_latents;
  if (count < 0 || least_latents < 1 || least_latents > inputs[0].least_latents ||
      shape.frames(1) < 1) {
    return absl::InvalidArgumentError("it must leave a frame, and cannot lengthen a clip");
  }
  return shape;
}

}  // namespace vaestream
