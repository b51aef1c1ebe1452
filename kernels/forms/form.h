// How a value's frames are stored between the kernel that makes them and the one that reads them.
#ifndef VAESTREAM_KERNELS_FORMS_FORM_H_
#define VAESTREAM_KERNELS_FORMS_FORM_H_

#include <cstddef>
#include <cstdint>

#include "kernels/device/frames.h"

namespace vaestream {

// Any form but the plain one is written for the one 3x3x3 convolution that reads it.
enum class Form : uint8_t {
  kPlain,
  // Tiles of 2 or 4 frames, each mixed with the two frames before it into 4 or 6 points; see
  // winograd.h. A clip's first frame comes alone and stays plain.
  kWinograd2,
  kWinograd4,
  // Each pixel rotated and rounded to 8 bits; see quantize.h.
  kInt8,
  // Each frame in bands of 6 rows, each mixed with the rows above and below it into 8 points.
  kBands,
  // The tiles of kWinograd2 and kWinograd4, with each of their points in bands of 4 or 6 rows. The
  // taller bands take a ninth less arithmetic and memory, and magnify rounding twice as much.
  kNested2x4,
  kNested4x4,
  kNested2x6,
  kNested4x6,
  // Like kWinograd4, with a seventh product. A tile's last two frames then owe nothing to the
  // frames before it, not even their rounding, so a rebuild has less to replay.
  kShortReach4,
};

// The frames of one Winograd tile, or 0 for another form.
constexpr int TileFrames(Form form) {
  using enum Form;
  if (form == kWinograd2 || form == kNested2x4 || form == kNested2x6) return 2;
  if (form == kNested4x4 || form == kNested4x6) return 4;
  return form == kWinograd4 || form == kShortReach4 ? 4 : 0;
}

// Through rounding, each run of this many frames of a tile depends on all that any of them reads.
constexpr int RoundingFrames(Form form) {
  return form == Form::kShortReach4 ? 2 : TileFrames(form);
}

// The convolutions in space that one tile takes.
constexpr int ProductsPerTile(Form form) {
  return TileFrames(form) + (form == Form::kShortReach4 ? 3 : 2);
}

constexpr bool IsTile(Form form, int frames) { return frames > 0 && frames == TileFrames(form); }

// The form that the pages of one launch of `frames` really have.
constexpr Form FormOfLaunch(Form form, int frames) {
  return TileFrames(form) > 0 && !IsTile(form, frames) ? Form::kPlain : form;
}

// The rows of one band, or 0 for a form that has none.
constexpr int BandRows(Form form) {
  using enum Form;
  if (form == kBands || form == kNested2x6 || form == kNested4x6) return 6;
  return form == kNested2x4 || form == kNested4x4 ? 4 : 0;
}

constexpr bool IsTall(Form form) { return TileFrames(form) > 0 && BandRows(form) == 6; }

// A page in bands is one plane for each of a band's points, and a plane has a row for each band.
// Each row ends in a pixel of zeros, so that a kernel may take a whole plane as one line.
constexpr int PlanesOf(Form form) { return BandRows(form) + 2; }

inline Extent PlaneExtent(Extent frame, Form form) {
  return {CeilDiv(frame.height, BandRows(form)), frame.width + 1};
}

// The plain frames that the maker of `form` keeps from one launch to the next.
constexpr int KeptFrames(Form form) { return TileFrames(form) > 0 ? 2 : 0; }

// The pages that one launch's `frames` take.
constexpr int PagesFor(Form form, int frames) {
  return frames + (IsTile(form, frames) ? KeptFrames(form) : 0);
}

inline size_t PageBytes(Extent extent, int channels, DType dtype, Form form) {
  if (BandRows(form) > 0) {
    return PlanesOf(form) * FrameBytes(PlaneExtent(extent, form), channels, dtype);
  }
  return form == Form::kInt8 ? extent.pixels() * channels : FrameBytes(extent, channels, dtype);
}

inline constexpr int kTopLevel = 127;  // Of Form::kInt8, on either side of zero.

// No form but the plain one has more channels.
inline constexpr int kWidestForm = 1024;

}  // namespace vaestream

#endif  // VAESTREAM_KERNELS_FORMS_FORM_H_
