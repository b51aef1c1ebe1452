// Winograd's F(m,3) along time. The m frames of a step need m + 2 input frames and 3m convolutions
// in space. Mixed into m + 2 points, they need one for each point:
//
//   frames = output * [ (filter * taps)[j] convolved with (input * (history, frames))[j] ]
//
// So a norm writes points, the next operator convolves each with a filter of its own, and its
// epilogue mixes the results back into frames.
#ifndef VAESTREAM_KERNELS_FORMS_WINOGRAD_H_
#define VAESTREAM_KERNELS_FORMS_WINOGRAD_H_

#include <span>
#include <vector>

#include "absl/status/status.h"
#include "kernels/sets/operator.h"
#include "kernels/sets/primitive_args.h"

namespace vaestream {

// The absolute values in each row of `input` and `filter` sum to 1. So no point is larger than a
// frame, and no product larger than a direct convolution's could be: fp16 loses no headroom.
struct Winograd {
  double input[MixArgs::kPoints][MixArgs::kPoints] = {};
  double filter[MixArgs::kPoints][3] = {};
  double output[MixArgs::kFrames][MixArgs::kPoints] = {};

  // `frames` is 2 or 4.
  explicit Winograd(int frames);
};

// The convolution of one point: that of `spec` without time, bias or epilogue.
OpSpec PointSpec(const OpSpec& spec);

// The filter of PointSpec for one point. The last point's is the last tap itself, which is all that
// a clip's first frame needs.
std::vector<float> PointFilter(const OpSpec& spec, std::span<const float> filter, int point);

// Whether a run of `spec` on `frames` ends in a Mix.
inline bool Mixes(const OpSpec& spec, int frames) {
  return IsTile(spec.in_form, frames) || IsTile(spec.out_form, frames);
}

// Every field but the tiles, the bias and gamma.
MixArgs PlanMix(const OpSpec& spec, OpShape output);

// A job's pages, with its scratch as `in`.
MixArgs::Tile TileOf(const OpSpec& spec, const Job& job);

// The bytes that a Mix moves for one job.
double MixBytes(const OpSpec& spec, OpShape output, DType dtype);

// After a clip's first frame, `kept` is zeros and that frame. Does nothing for any other run.
absl::Status KeepFirstFrame(Device& device, DType dtype, const OpSpec& spec, OpShape output,
                            const Job& job);

}  // namespace vaestream

#endif  // VAESTREAM_KERNELS_FORMS_WINOGRAD_H_
