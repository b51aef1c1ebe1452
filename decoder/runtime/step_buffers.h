#ifndef VAESTREAM_DECODER_RUNTIME_STEP_BUFFERS_H_
#define VAESTREAM_DECODER_RUNTIME_STEP_BUFFERS_H_

#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"
#include "decoder/graph/clock.h"
#include "kernels/device/device.h"
#include "kernels/device/frames.h"

namespace vaestream {

// The wanted frames of one step, on the host.
struct StepResult {
  int64_t first_frame = 0;
  int frames = 0;           // None while frames lag, or state is rebuilt.
  std::string_view pixels;  // Valid until the buffers are used again.
  double device_ms = 0;
};

// Carries one latent to the device and its frames back. With several for a session, one step's
// upload, another's decode and a third's download overlap.
class StepBuffers {
 public:
  // Latents that give no frames travel together, up to this many.
  static constexpr int kMostLatents = 8;

  struct Sizes {
    size_t latent_bytes = 0;
    Extent frame;
    size_t frame_bytes = 0;
    int frames = 0;
    PixelFormat format = PixelFormat::kRgb8;

    size_t latent_pitch() const { return RoundUp(latent_bytes, kAddressAlignment); }
    size_t input_bytes() const { return kMostLatents * latent_pitch(); }
    size_t output_bytes() const { return kFlagBytes + frames * frame_bytes; }
    // Operators do not write yuv420p, so its frames pass through RGB8.
    size_t scratch_bytes() const {
      return format == PixelFormat::kYuv420p ? frames * PixelBytes(frame, PixelFormat::kRgb8) : 0;
    }
    size_t total() const {
      return input_bytes() + RoundUp(output_bytes(), kAddressAlignment) +
             RoundUp(scratch_bytes(), kAddressAlignment);
    }
  };

  static absl::StatusOr<std::unique_ptr<StepBuffers>> Create(Device& device, const Sizes& sizes);

  StepBuffers(const StepBuffers&) = delete;
  StepBuffers& operator=(const StepBuffers&) = delete;
  // Waits for a step that is still using the buffers.
  ~StepBuffers();

  // Blocks until the step that was given these buffers is done. Any thread may call it.
  // OUT_OF_RANGE if the frames overflowed.
  absl::StatusOr<StepResult> Wait() const;

  // Gives up the host memory behind StepResult::pixels. The buffers are of no use afterwards.
  Buffer TakeFrames() { return std::move(host_frames_); }

 private:
  friend class Decoder;

  // The overflow flag leads the frames, so that one copy brings both.
  static constexpr size_t kFlagBytes = kAddressAlignment;

  StepBuffers(Device& device, const Sizes& sizes) : device_(device), sizes_(sizes) {}

  // Queues the upload, and holds kCompute back for it. Empty latents leave their places unused.
  absl::Status Begin(std::span<const std::string_view> latents);
  const void* latent(size_t index) const {
    return device_latent_.get() + index * sizes_.latent_pitch();
  }
  PixelTarget target() const;
  // Queues any conversion, and the download, behind what is on kCompute.
  absl::Status End(Range made, int64_t first_wanted);

  Device& device_;
  const Sizes sizes_;
  Buffer host_latent_, device_latent_, device_frames_, host_frames_;
  Buffer device_scratch_;  // Null unless the frames need converting.
  std::unique_ptr<Event> uploaded_, started_, decoded_, downloaded_;
  Range wanted_;
  int64_t unwanted_ = 0;  // How many frames precede those in the buffers.
};

}  // namespace vaestream

#endif  // VAESTREAM_DECODER_RUNTIME_STEP_BUFFERS_H_
