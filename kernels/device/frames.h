// The vocabulary that operators share. Plain enough for nvcc to include.
//
// A frame is a dense [height, width, channels] tensor, so a run of them is channels_last_3d.
#ifndef VAESTREAM_KERNELS_DEVICE_FRAMES_H_
#define VAESTREAM_KERNELS_DEVICE_FRAMES_H_

#include <compare>
#include <cstddef>
#include <cstdint>

#include "formats/dtype.h"

namespace vaestream {

// Channel counts are multiples of this, so that every pixel can be read 16 bytes at a time. The
// decoder pads other widths with zero weights.
inline constexpr int kChannelAlignment = 8;

// Frames and workspaces start at multiples of this.
inline constexpr size_t kAddressAlignment = 256;

// The most frames that one operator reads or writes for one session.
inline constexpr int kMaxFrames = 10;

template <typename T>
constexpr T CeilDiv(T value, T divisor) {
  return (value + divisor - 1) / divisor;
}

template <typename T>
constexpr T RoundUp(T value, T multiple) {
  return CeilDiv(value, multiple) * multiple;
}

struct Extent {
  int height = 0;
  int width = 0;

  int64_t pixels() const { return int64_t{height} * width; }
  Extent Scaled(int factor) const { return {height * factor, width * factor}; }
  auto operator<=>(const Extent&) const = default;
};

// How a norm leaves its frames for the causal convolution that reads them.
enum class Form : uint8_t {
  kPlain,
  // A step's 2 or 4 frames and the two before them, mixed into 4 or 6 points; see winograd.h. A
  // clip's first frame comes alone and stays plain.
  kWinograd2,
  kWinograd4,
  // Each pixel rotated and rounded to 8 bits; see quantize.h.
  kInt8,
};

// The frames of one Winograd tile, or 0 for another form.
constexpr int TileFrames(Form form) {
  if (form == Form::kWinograd2) return 2;
  return form == Form::kWinograd4 ? 4 : 0;
}

constexpr bool IsTile(Form form, int frames) { return frames == TileFrames(form); }

// The pages that a step's `frames` take.
constexpr int PagesFor(Form form, int frames) { return frames + (IsTile(form, frames) ? 2 : 0); }

inline constexpr int kTopLevel = 127;  // Of Form::kInt8, on either side of zero.

// No form but the plain one has more channels.
inline constexpr int kWidestForm = 1024;

inline size_t FrameBytes(Extent extent, int channels, DType dtype, Form form = Form::kPlain) {
  return extent.pixels() * channels * (form == Form::kInt8 ? 1 : ByteSize(dtype));
}

// Of the finished frames. Operators write the first three, as [height, width, 3]. The last is made
// from those afterwards, and is three planes.
enum class PixelFormat : uint8_t { kRgb8, kFloat16, kFloat32, kYuv420p };

inline size_t PixelBytes(Extent extent, PixelFormat format) {
  if (format == PixelFormat::kYuv420p) return extent.pixels() * 3 / 2;
  return extent.pixels() * 3 << static_cast<int>(format);
}

// Where finished frames go.
struct PixelTarget {
  void* data = nullptr;  // The frames, end to end.
  PixelFormat format = PixelFormat::kRgb8;
  int32_t* overflow = nullptr;  // Set to 1 if a value was not finite before the clamp.
};

// What follows a convolution for the sake of the next layer: x / max(|x|, 1e-12) * gamma over the
// channels of each pixel, in fp32. With sqrt(channels) folded into gamma, that is RMSNorm.
enum class Norm : uint8_t { kNone, kPlain, kSilu };

inline constexpr float kNormEpsilon = 1e-12F;

}  // namespace vaestream

#endif  // VAESTREAM_KERNELS_DEVICE_FRAMES_H_
