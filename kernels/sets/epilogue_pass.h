// The pass over a convolution's sums that does what its kernel has left undone.
#ifndef VAESTREAM_KERNELS_SETS_EPILOGUE_PASS_H_
#define VAESTREAM_KERNELS_SETS_EPILOGUE_PASS_H_

#include <span>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "kernels/sets/conv_fusion.h"

namespace vaestream {

// The two kernels that a set lends to the pass.
class EpilogueKernels {
 public:
  virtual ~EpilogueKernels() = default;
  virtual absl::Status Finish(const EpilogueArgs& args) = 0;
  virtual absl::Status Mix(const MixArgs& args) = 0;
};

class EpiloguePass {
 public:
  struct Options {
    Epilogue epilogue;              // What is left to do. Its form is the output's in any case.
    Form sums_form = Form::kPlain;  // The sums are points, if `shape` is a tile of this.
    LaunchShape shape;              // Of the output.
    int channels = 0;
    int time_split = 1;  // The frames that lie side by side in each pixel of the sums.
    const float* bias = nullptr;
    const float* gamma = nullptr;
    const float* int8_gain = nullptr;
  };

  // Where a job's sums are, for one frame or point.
  using Sums = absl::FunctionRef<const void*(const Job& job, int index)>;

  EpiloguePass(EpilogueKernels& kernels, Device& device, DType dtype, const Options& options);

  // The residual is each job's last input. `raw` is its first output, and `normed` its last.
  absl::Status Run(std::span<const Job> jobs, Sums sums, const RunContext& context) const;

 private:
  absl::Status Finish(std::span<const Job> jobs, Sums sums, const RunContext& context) const;
  absl::Status Mix(std::span<const Job> jobs, Sums sums, const RunContext& context) const;
  absl::Status KeepFirstFrame(const Job& job) const;

  EpilogueKernels& kernels_;
  Device& device_;
  const Options options_;
  const size_t frame_bytes_;
  const bool mixes_;
  MixArgs mix_;  // All but the pages.
};

}  // namespace vaestream

#endif  // VAESTREAM_KERNELS_SETS_EPILOGUE_PASS_H_
