// Lays a layer's weights out in the order in which the convolution kernel streams them.
#ifndef VAESTREAM_KERNELS_SETS_SM90_CONV_WEIGHTS_H_
#define VAESTREAM_KERNELS_SETS_SM90_CONV_WEIGHTS_H_

#include "absl/status/statusor.h"
#include "kernels/sets/conv_fusion.h"
#include "kernels/sets/sm90/conv_params.h"

namespace vaestream::sm90 {

// The convolution that the kernel runs in place of a fusion's. See ConvParams for the terms.
//
// Nearest 2x upsampling and then 3x3 taps touch only 2x2 input pixels. So each of an input pixel's
// four output pixels is a variant with 2x2 summed taps: 4/9 of the work, and no enlarged frame.
//
// Three filters would waste most of a product. So for finished frames the filters are those of four
// successive frames, over the six input frames that these need, with zeros where a tap is unused.
struct FilterLayout {
  int variants = 0;
  int time_taps = 0;
  int channel_bytes = 0;
  int channel_blocks = 0;
  int taps = 0;
  int padded_filters = 0;

  static FilterLayout Of(const ConvFusion& fusion);

  int channel_block() const { return kRowBytes / channel_bytes; }
  // The elements of the packed filter for one time tap of one variant.
  int64_t time_tap_size() const {
    return int64_t{channel_blocks} * taps * taps * padded_filters * channel_block();
  }
};

struct PackedWeights {
  // For each variant, laid out as packing.h says. Of a form with tiles, it is the last tap in time,
  // which a clip's first frame takes.
  Buffer filter;
  Buffer bias;   // [variant, filter]
  Buffer scale;  // Of 8-bit filters.
  Buffer gamma;
  Buffer out_gain;  // Of an 8-bit output.
};

// Pads everything to the layout's sizes.
absl::StatusOr<PackedWeights> UploadWeights(Device& device, DType dtype, const ConvFusion& fusion,
                                            const FusionWeights& weights);

}  // namespace vaestream::sm90

#endif  // VAESTREAM_KERNELS_SETS_SM90_CONV_WEIGHTS_H_
