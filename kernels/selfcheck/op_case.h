#ifndef VAESTREAM_KERNELS_SELFCHECK_OP_CASE_H_
#define VAESTREAM_KERNELS_SELFCHECK_OP_CASE_H_

#include "kernels/sets/fused.h"

namespace vaestream {

// One launch on seeded data. The start-up self-check and the operator tests are tables of these.
struct OpCase {
  Fused fused;
  LaunchShape shape;
  int jobs = 1;
  int absent_history = 0;  // How many of a window's oldest frames are null.
  // Each filter copies one input value and the bias is zero, so a sum must match bit for bit.
  bool copy_filter = false;
  float magnitude = 1;  // Of the inputs.
  PixelFormat format = PixelFormat::kRgb8;
  // A frame with more pixels is checked at its corners and at about this many others.
  int sampled_pixels = 1024;
  int64_t first_frame = 100'000'007;  // Far enough that an angle in fp32 would be wrong.
  uint64_t seed = 0xFEDCBA9876543210;
  bool in_place = true;  // Where the set allows it.
};

}  // namespace vaestream

#endif  // VAESTREAM_KERNELS_SELFCHECK_OP_CASE_H_
