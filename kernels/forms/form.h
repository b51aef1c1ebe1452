// How a value's frames are stored between the kernel that makes them and the one that reads them.
#ifndef VAESTREAM_KERNELS_FORMS_FORM_H_
#define VAESTREAM_KERNELS_FORMS_FORM_H_

#include <cstddef>
#include <cstdint>

#include "kernels/device/frames.h"

namespace vaestream {

// Any form but the plain one is written by a norm, for the one 3x3x3 convolution that reads it.
enum class Form : uint8_t {
  kPlain,
  // Tiles of 2 or 4 frames, each mixed with the two frames before it into 4 or 6 points; see
  // winograd.h. A clip's first frame comes alone and stays plain.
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

constexpr bool IsTile(Form form, int frames) { return frames > 0 && frames == TileFrames(form); }

// The plain frames that the maker of `form` keeps from one launch to the next.
constexpr int KeptFrames(Form form) { return TileFrames(form) > 0 ? 2 : 0; }

// The pages that one launch's `frames` take.
constexpr int PagesFor(Form form, int frames) {
  return frames + (IsTile(form, frames) ? KeptFrames(form) : 0);
}

inline size_t PageBytes(Extent extent, int channels, DType dtype, Form form) {
  return form == Form::kInt8 ? extent.pixels() * channels : FrameBytes(extent, channels, dtype);
}

inline constexpr int kTopLevel = 127;  // Of Form::kInt8, on either side of zero.

// No form but the plain one has more channels.
inline constexpr int kWidestForm = 1024;

}  // namespace vaestream

#endif  // VAESTREAM_KERNELS_FORMS_FORM_H_
