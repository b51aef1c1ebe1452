#include "decoder/runtime/step_buffers.h"

#include <algorithm>

#include "absl/log/check.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"

namespace vaestream {

absl::StatusOr<std::unique_ptr<StepBuffers>> StepBuffers::Create(Device& device,
                                                                 const Sizes& sizes) {
  std::unique_ptr<StepBuffers> buffers(new StepBuffers(device, sizes));
  const size_t frames_bytes = sizes.output_bytes();
  ASSIGN_OR_RETURN(buffers->device_latent_, device.Allocate(sizes.input_bytes()));
  ASSIGN_OR_RETURN(buffers->device_frames_, device.Allocate(frames_bytes));
  if (sizes.scratch_bytes() > 0) {
    ASSIGN_OR_RETURN(buffers->device_scratch_, device.Allocate(sizes.scratch_bytes()));
  }
  ASSIGN_OR_RETURN(buffers->host_latent_, device.Allocate(sizes.input_bytes(), Place::kHost));
  ASSIGN_OR_RETURN(buffers->host_frames_, device.Allocate(frames_bytes, Place::kHost));
  for (auto* event :
       {&buffers->uploaded_, &buffers->started_, &buffers->decoded_, &buffers->downloaded_}) {
    ASSIGN_OR_RETURN(*event, device.NewEvent());
  }
  return buffers;
}

StepBuffers::~StepBuffers() {
  if (downloaded_ != nullptr) downloaded_->Wait().IgnoreError();
}

absl::Status StepBuffers::Begin(std::span<const std::string_view> latents) {
  CHECK_LE(latents.size(), kMostLatents);
  size_t bytes = 0;
  for (const std::string_view latent : latents) {
    CHECK(latent.empty() || latent.size() == sizes_.latent_bytes);
    std::ranges::copy(latent, reinterpret_cast<char*>(host_latent_.get()) + bytes);
    bytes += sizes_.latent_pitch();
  }
  RETURN_IF_ERROR(device_.Copy(Queue::kUpload, device_latent_.get(), host_latent_.get(), bytes));
  RETURN_IF_ERROR(uploaded_->Record(Queue::kUpload));
  RETURN_IF_ERROR(uploaded_->Gate(Queue::kCompute));
  RETURN_IF_ERROR(device_.Fill(device_frames_.get(), 0, kFlagBytes));
  return started_->Record(Queue::kCompute);
}

PixelTarget StepBuffers::target() const {
  auto* overflow = reinterpret_cast<int32_t*>(device_frames_.get());
  if (device_scratch_ != nullptr) {
    return {.data = device_scratch_.get(), .format = PixelFormat::kRgb8, .overflow = overflow};
  }
  return {.data = device_frames_.get() + kFlagBytes, .format = sizes_.format, .overflow = overflow};
}

absl::Status StepBuffers::End(Range made, int64_t first_wanted) {
  wanted_ = {std::clamp(first_wanted, made.begin, made.end), made.end};
  const int frames = wanted_.size() == 0 ? 0 : static_cast<int>(made.size());
  unwanted_ = frames - wanted_.size();
  if (device_scratch_ != nullptr) {
    RETURN_IF_ERROR(
        device_.ToYuv420p({.rgb = reinterpret_cast<const uint8_t*>(device_scratch_.get()),
                           .yuv = reinterpret_cast<uint8_t*>(device_frames_.get()) + kFlagBytes,
                           .frames = frames,
                           .height = sizes_.frame.height,
                           .width = sizes_.frame.width}));
  }
  RETURN_IF_ERROR(decoded_->Record(Queue::kCompute));
  RETURN_IF_ERROR(decoded_->Gate(Queue::kDownload));
  RETURN_IF_ERROR(device_.Copy(Queue::kDownload, host_frames_.get(), device_frames_.get(),
                               kFlagBytes + frames * sizes_.frame_bytes));
  return downloaded_->Record(Queue::kDownload);
}

absl::StatusOr<StepResult> StepBuffers::Wait() const {
  RETURN_IF_ERROR(downloaded_->Wait());
  if (*host_frames_ != std::byte{0}) {
    return absl::OutOfRangeError(
        absl::StrCat("the decoder overflowed at frame ", wanted_.begin,
                     ": check the latent space, or serve with --precision bf16 in place of fp16"));
  }
  ASSIGN_OR_RETURN(const double device_ms, decoded_->MsSince(*started_));
  const char* pixels = reinterpret_cast<const char*>(host_frames_.get()) + kFlagBytes +
                       unwanted_ * sizes_.frame_bytes;
  const auto frames = static_cast<int>(wanted_.size());
  return StepResult{wanted_.begin, frames, {pixels, frames * sizes_.frame_bytes}, device_ms};
}

}  // namespace vaestream
