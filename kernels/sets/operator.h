// The operator interface: the fused steps that the decoder asks for, whatever runs them.
//
//   OperatorSet --Make(spec, weights)--> Operator --Bind(shape)--> BoundOperator --Run(jobs)
//
// Nothing here is thread-safe. Each object must outlive those made from it.
#ifndef VAESTREAM_KERNELS_SETS_OPERATOR_H_
#define VAESTREAM_KERNELS_SETS_OPERATOR_H_

#include <array>
#include <compare>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "kernels/device/device.h"
#include "kernels/device/frames.h"
#include "kernels/device/timeline.h"

namespace vaestream {

enum class OpKind : uint8_t {
  // sum = conv(upsample(input)) + bias + residual, causal in time and zero-padded in space.
  kConv,
  // sum = softmax(q k^T * attention_scale) v within each frame, whose pixels hold q, k and v.
  kAttention,
  // sum = the input's channels, each repeated `repeats` times, dealt out to the `time_split` frames
  // and `upsample`^2 pixels that one input pixel becomes. Wan 2.2 calls it DupUp3D.
  kSpread,
};

// What an operator computes, apart from its weights and the size of its frames.
struct OpSpec {
  OpKind kind = OpKind::kConv;
  int in_channels = 0;
  int out_channels = 0;  // Of one output frame.
  int time_taps = 1;     // 1 or 3.
  int space_taps = 1;    // 1 or 3, along both axes.
  int upsample = 1;      // Nearest-neighbour, before the convolution.
  int time_split = 1;    // Each input frame gives this many, from successive blocks of filters.
  float attention_scale = 0;
  int repeats = 0;
  bool residual = false;

  // The outputs. `pixels` excludes the others.
  bool raw = false;         // The sum itself.
  Norm norm = Norm::kNone;  // The sum, normalized for the next layer.
  bool pixels = false;      // The sum as RGB, clamped to [-1, 1].
  int patch = 1;  // 2 makes 2x2 pixels of each sum, whose channel 4c + 2dx + dy is their colour c.

  Form in_form = Form::kPlain;
  Form out_form = Form::kPlain;  // Of the normalized sum.

  // Earlier input frames that a run reads. Winograd's points have them mixed in already.
  int history() const { return TileFrames(in_form) > 0 ? 0 : time_taps - 1; }
  // Earlier normalized frames that it keeps in order to make such points.
  int kept() const { return TileFrames(out_form) > 0 ? 2 : 0; }
  int filters() const { return out_channels * time_split; }
  int64_t filter_size() const { return int64_t{time_taps} * space_taps * space_taps * in_channels; }
  auto operator<=>(const OpSpec&) const = default;
};

// Such as "conv3x3x3 96>96 +residual raw norm_silu".
std::string Describe(const OpSpec& spec);

// INVALID_ARGUMENT if no set could make sense of `spec`.
absl::Status Validate(const OpSpec& spec);

struct OpWeights {
  std::vector<float> filter;  // [filters, time_taps, space_taps, space_taps, in_channels]
  std::vector<float> bias;    // [filters]
  std::vector<float> gamma;   // [out_channels], if there is a norm.
  // What one level is worth, in an input or output of Form::kInt8.
  float in_step = 0;
  float out_step = 0;
};

// A bias or a gamma, once it is on the device.
inline const float* AsFloats(const Buffer& buffer) {
  return reinterpret_cast<const float*>(buffer.get());
}

// The new input frames of one step.
struct OpShape {
  int frames = 1;
  Extent extent;
  auto operator<=>(const OpShape&) const = default;
};

inline OpShape OutputShape(const OpSpec& spec, OpShape input) {
  return {input.frames * spec.time_split, input.extent.Scaled(spec.upsample)};
}

// INVALID_ARGUMENT if `shape` is empty, or has too many frames or pixels.
absl::Status Validate(const OpSpec& spec, OpShape shape);

// The pages of Job::scratch, each of the size of a plain output frame.
int ScratchPages(const OpSpec& spec, int frames);

// Operations of the algorithm that the input's form implies, counting a multiply-add as two.
double Flops(const OpSpec& spec, OpShape shape);

using InputFrames = std::array<const void*, kMaxFrames>;
using OutputFrames = std::array<void*, kMaxFrames>;

// One session's frames for one run, as handles to pages that need not be adjacent. `raw` may be
// the same frames as `residual`; nothing else may overlap.
struct Job {
  InputFrames input = {};  // History, then the new frames. Null history counts as zeros.
  InputFrames residual = {};
  OutputFrames raw = {};
  OutputFrames normed = {};
  // The last two normalized frames of the step before, which the run replaces with its own.
  std::array<void*, 2> kept = {};
  OutputFrames scratch = {};
  PixelTarget pixels;
};

struct RunContext {
  std::byte* workspace = nullptr;  // Its content is undefined before and after.
  Timeline* timeline = nullptr;    // If set, gets a mark after each kernel.

  absl::Status Mark(std::string_view kernel, double flops, double bytes) const {
    return timeline == nullptr ? absl::OkStatus() : timeline->Mark(kernel, flops, bytes);
  }
};

class BoundOperator {
 public:
  virtual ~BoundOperator() = default;

  virtual size_t workspace_bytes() const = 0;

  // Queues the work, and allocates nothing. A job's result does not depend on the other jobs.
  virtual absl::Status Run(std::span<const Job> jobs, const RunContext& context) = 0;
};

// Holds one layer's weights on the device.
class Operator {
 public:
  explicit Operator(const OpSpec& spec) : spec_(spec) {}
  virtual ~Operator() = default;

  // Chooses algorithms by a fixed rule, never by timing, so that replicas agree bit for bit.
  absl::StatusOr<std::unique_ptr<BoundOperator>> Bind(OpShape shape);

 protected:
  const OpSpec& spec() const { return spec_; }
  virtual absl::StatusOr<std::unique_ptr<BoundOperator>> BindValid(OpShape shape) = 0;

 private:
  const OpSpec spec_;
};

class OperatorSet {
 public:
  virtual ~OperatorSet() = default;

  virtual std::string_view name() const = 0;
  // Of every frame but those of Form::kInt8. Sums and statistics are fp32 regardless.
  virtual DType dtype() const = 0;
  virtual Device& device() const = 0;

  // OK if Make takes `spec`; otherwise why not.
  virtual absl::Status CanUse(const OpSpec& spec) const = 0;

  // Refuses what CanUse rejects, and weights of the wrong size.
  absl::StatusOr<std::unique_ptr<Operator>> Make(const OpSpec& spec, const OpWeights& weights);

 protected:
  virtual absl::StatusOr<std::unique_ptr<Operator>> MakeAccepted(const OpSpec& spec,
                                                                 const OpWeights& weights) = 0;
};

}  // namespace vaestream

#endif  // VAESTREAM_KERNELS_SETS_OPERATOR_H_
