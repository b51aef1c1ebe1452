// The pass over a convolution's sums that does what its kernel has left undone.
#ifndef VAESTREAM_KERNELS_SETS_EPILOGUE_PASS_H_
#define VAESTREAM_KERNELS_SETS_EPILOGUE_PASS_H_

#include <optional>
#include <span>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "kernels/sets/band_args.h"
#include "kernels/sets/conv_fusion.h"

namespace vaestream {

// The kernels that a set lends to the pass.
class EpilogueKernels {
 public:
  virtual ~EpilogueKernels() = default;
  virtual absl::Status Finish(const EpilogueArgs& args) = 0;
  virtual absl::Status Mix(const MixArgs& args) = 0;
  virtual absl::Status MixBands(const BandArgs& args) = 0;
};

// All but the sums, for `frames` of a job from `first` on, which are one frame or one whole tile.
// The residual is the job's last input. `raw` is its first output, and `normed` its last.
MixArgs::Pages EpiloguePages(const Epilogue& epilogue, const Job& job, int first, int frames);

class EpiloguePass {
 public:
  struct Options {
    Epilogue epilogue;              // What is left to do. Its form is the output's in any case.
    Form sums_form = Form::kPlain;  // Points in, points out. Sums of 8-bit levels are plain.
    LaunchShape shape;              // Of the output.
    int channels = 0;
    int time_split = 1;  // The frames that lie side by side in each pixel of the sums.
    // The frames whose planes lie side by side in the sums, before any of them has its next plane.
    int frames_in_plane = 1;
    const float* bias = nullptr;
    const float* gamma = nullptr;
    const float* int8_gain = nullptr;
  };

  // Where a job's sums are, for one frame or point.
  using Sums = absl::FunctionRef<const void*(const Job& job, int index)>;

  EpiloguePass(EpilogueKernels& kernels, Device& device, DType dtype, const Options& options);

  absl::Status Run(std::span<const Job> jobs, Sums sums, const RunContext& context) const;

 private:
  absl::Status Finish(std::span<const Job> jobs, Sums sums, const RunContext& context) const;
  // Gives `launch` the pages of `args.frames` frames at a time.
  template <typename Args>
  absl::Status Mix(Args args, absl::Status (EpilogueKernels::*launch)(const Args&),
                   std::span<const Job> jobs, Sums sums, const RunContext& context) const;
  absl::Status KeepFirstFrame(const Job& job) const;

  EpilogueKernels& kernels_;
  Device& device_;
  const Options options_;
  const DType dtype_;
  const size_t frame_bytes_;
  const Form from_;  // These two are what the pages of this launch have.
  const Form to_;
  // All but the pages, if either side is in one of Winograd's forms.
  std::optional<MixArgs> mix_;
  std::optional<BandArgs> bands_;
};

}  // namespace vaestream

#endif  // VAESTREAM_KERNELS_SETS_EPILOGUE_PASS_H_
