#include "server/protocol/frame_splitter.h"

#include <string_view>

#include "absl/status/status_macros.h"
#include "server/protocol/jpeg.h"

namespace vaestream {

void FrameSplitter::Start(const StepResult& step) {
  step_ = step;
  frame_ = 0;
  offset_ = 0;
}

absl::Status FrameSplitter::Next(v1::FramePart& part) {
  const size_t pixel_bytes = step_.pixels.size() / step_.frames;
  std::string_view bytes = step_.pixels.substr(frame_ * pixel_bytes, pixel_bytes);
  if (jpeg_quality_) {
    if (offset_ == 0) {
      ASSIGN_OR_RETURN(jpeg_, EncodeJpeg(bytes, size_, *jpeg_quality_));
    }
    bytes = jpeg_;
  }
  part.set_frame(step_.first_frame + frame_);
  part.set_frame_bytes(bytes.size());
  part.set_offset(offset_);
  part.set_data(bytes.substr(offset_, kPartBytes));
  offset_ += part.data().size();
  if (offset_ == bytes.size()) {
    ++frame_;
    offset_ = 0;
  }
  return absl::OkStatus();
}

}  // namespace vaestream
