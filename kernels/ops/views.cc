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
  if (const absl::Status status = CheckCount(count, shape); !status.ok()) return status;
  shape.offset -= count;
  return shape;
}

std::string PrependFrames::Describe() const { return absl::StrCat("prepend ", count); }

absl::StatusOr<ValueShape> PrependFrames::Shape(Shapes inputs) const {
  ValueShape shape = inputs[1];
  if (inputs[0].channels != shape.channels || inputs[0].scale != shape.scale) {
    return absl::InvalidArgumentError("its inputs' frames differ in shape");
  }
  if (const absl::Status status = CheckCount(count, inputs[0]); !status.ok()) return status;
  shape.offset += count;
  return shape;
}

}  // namespace vaestream
