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

// The most frames of one operand that a launch takes for one session. The schedule cuts a step with
// more frames into several launches.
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

inline size_t FrameBytes(Extent extent, int channels, DType dtype) {
  return extent.pixels() * channels * ByteSize(dtype);
}

// What a window reads past either end of an axis.
enum class Padding : uint8_t {
  kZeros,
  kRepeat,   // The edge itself.
  kReflect,  // The mirror image about the edge, which is not repeated.
  kShift,    // Nothing: the window moves inward and keeps its size.
};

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

  // The same target, beginning `frames` frames of `extent` further on.
  PixelTarget After(int frames, Extent extent) const {
    return {static_cast<std::byte*>(data) + frames * PixelBytes(extent, format), format, overflow};
  }
};

// A norm never divides a pixel by a length smaller than this.
inline constexpr float kLeastLength = 1e-12F;

}  // namespace vaestream

#endif  // VAESTREAM_KERNELS_DEVICE_FRAMES_H_
