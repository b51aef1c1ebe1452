#ifndef VAESTREAM_SERVER_PROTOCOL_FRAME_SPLITTER_H_
#define VAESTREAM_SERVER_PROTOCOL_FRAME_SPLITTER_H_

#include <optional>
#include <string>

#include "absl/status/status.h"
#include "decoder/runtime/step_buffers.h"
#include "vaestream/v1/decoder.pb.h"

namespace vaestream {

// Turns the frames of one step after another into FramePart messages. It copies one part at a time
// and encodes one frame at a time, so a client that stops reading costs at most one JPEG of memory.
class FrameSplitter {
 public:
  // Well below gRPC's default limit on a message, whatever the size of a frame.
  static constexpr size_t kPartBytes = size_t{1} << 20;

  // Sends the pixels as they are.
  FrameSplitter() = default;
  // Takes RGB8 frames of `size`, and sends each as a JPEG file.
  FrameSplitter(Extent size, int jpeg_quality) : size_(size), jpeg_quality_(jpeg_quality) {}

  // Begins a step, whose pixels must stay valid for every call of Next until done().
  void Start(const StepResult& step);
  bool done() const { return frame_ == step_.frames; }
  // Overwrites `part` with the next one. Requires !done(). Fails only as EncodeJpeg does.
  absl::Status Next(v1::FramePart& part);

 private:
  Extent size_;
  std::optional<int> jpeg_quality_;
  StepResult step_;
  int frame_ = 0;      // Within the step.
  size_t offset_ = 0;  // Within that frame, as it is sent.
  std::string jpeg_;   // That frame, once encoded.
};

}  // namespace vaestream

#endif  // VAESTREAM_SERVER_PROTOCOL_FRAME_SPLITTER_H_
