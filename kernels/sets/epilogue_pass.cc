#include "kernels/sets/epilogue_pass.h"

#include <algorithm>

#include "absl/status/status_macros.h"
#include "kernels/forms/winograd.h"

namespace vaestream {

static_assert(MixArgs::kFrames == Winograd::kMostFrames);

EpiloguePass::EpiloguePass(EpilogueKernels& kernels, Device& device, DType dtype,
                           const Options& options)
    : kernels_(kernels),
      device_(device),
      options_(options),
      frame_bytes_(FrameBytes(options.shape.extent, options.channels, dtype)),
      mixes_(IsTile(options.sums_form, options.shape.frames) ||
             IsTile(options.epilogue.form, options.shape.frames)) {
  if (!mixes_) return;
  const int frames = options.shape.frames;
  mix_ = {.frames = frames,
          .pixels = options.shape.extent.pixels(),
          .channels = options.channels,
          .bias = options.bias,
          .gamma = options.gamma,
          .norm = options.epilogue.norm,
          .epsilon = options.epilogue.epsilon};
  // A side that is plain gets the matrix that only picks out its frames.
  const bool from_points = IsTile(options.sums_form, frames);
  const bool to_points = IsTile(options.epilogue.form, frames);
  const Winograd winograd(frames);
  for (int j = 0; j < frames + 2; ++j) {
    for (int t = 0; t < frames; ++t) {
      mix_.before[t][j] = static_cast<float>(from_points ? winograd.output[t][j] : j == t);
    }
    for (int t = 0; t < frames + 2; ++t) {
      mix_.after[j][t] = static_cast<float>(to_points ? winograd.input[j][t] : t == j + 2);
    }
  }
}

absl::Status EpiloguePass::Run(std::span<const Job> jobs, Sums sums,
                               const RunContext& context) const {
  if (mixes_) return Mix(jobs, sums, context);
  if (options_.epilogue.raw || options_.epilogue.normed()) {
    RETURN_IF_ERROR(Finish(jobs, sums, context));
  }
  if (KeptFrames(options_.epilogue.form) == 0) return absl::OkStatus();
  for (const Job& job : jobs) RETURN_IF_ERROR(KeepFirstFrame(job));
  return absl::OkStatus();
}

absl::Status EpiloguePass::Finish(std::span<const Job> jobs, Sums sums,
                                  const RunContext& context) const {
  const Epilogue& epilogue = options_.epilogue;
  const bool rounds = epilogue.form == Form::kInt8;
  EpilogueArgs args = {.pixels = options_.shape.extent.pixels(),
                       .channels = options_.channels,
                       .in_pitch = options_.channels * options_.time_split,
                       .gamma = options_.gamma,
                       .norm = epilogue.norm,
                       .epsilon = epilogue.epsilon,
                       .int8_gain = rounds ? options_.int8_gain : nullptr};
  const int frames = options_.shape.frames;
  const int total = static_cast<int>(jobs.size()) * frames;
  for (int i = 0; i < total; ++i) {
    const Job& job = jobs[i / frames];
    const int t = i % frames;
    args.frame[args.frames++] = {
        .in = sums(job, t),
        .bias = options_.bias + int64_t{t % options_.time_split} * options_.channels,
        .residual = epilogue.residual ? job.inputs.back()[t] : nullptr,
        .raw = epilogue.raw ? job.outputs.front()[t] : nullptr,
        .normed = epilogue.normed() ? job.outputs.back()[t] : nullptr};
    if (args.frames < std::ssize(args.frame) && i + 1 < total) continue;
    RETURN_IF_ERROR(kernels_.Finish(args));
    args.frames = 0;
  }
  const double passes = 1 + epilogue.residual + epilogue.raw + (rounds ? 0.5 : epilogue.normed());
  const std::string_view name = epilogue.normed() ? "norm" : "bias";
  return context.Mark(rounds ? "quantize" : name, 0,
                      passes * static_cast<double>(total * frame_bytes_));
}

absl::Status EpiloguePass::Mix(std::span<const Job> jobs, Sums sums,
                               const RunContext& context) const {
  const Epilogue& epilogue = options_.epilogue;
  const int frames = options_.shape.frames;
  const int sum_pages = PagesFor(options_.sums_form, frames);
  MixArgs args = mix_;
  for (const Job& job : jobs) {
    MixArgs::Pages& pages = args.job[args.jobs++] = {};
    for (int i = 0; i < sum_pages; ++i) pages.in[i] = sums(job, i);
    if (epilogue.residual) std::ranges::copy(job.inputs.back(), pages.residual);
    if (epilogue.raw) std::ranges::copy(job.outputs.front(), pages.raw);
    if (epilogue.normed()) std::ranges::copy(job.outputs.back(), pages.normed);
    std::ranges::copy(job.kept, pages.kept);
    if (args.jobs < std::ssize(args.job) && &job != &jobs.back()) continue;
    RETURN_IF_ERROR(kernels_.Mix(args));
    args.jobs = 0;
  }
  const int moved = sum_pages + frames * (epilogue.residual + epilogue.raw) +
                    epilogue.normed() * PagesFor(epilogue.form, frames) +
                    2 * KeptFrames(epilogue.form);
  return context.Mark("mix", 0, static_cast<double>(jobs.size() * moved * frame_bytes_));
}

// The tile after a clip's first frame is mixed with zeros and that frame.
absl::Status EpiloguePass::KeepFirstFrame(const Job& job) const {
  RETURN_IF_ERROR(device_.Fill(job.kept[0], 0, frame_bytes_));
  return device_.Copy(Queue::kCompute, job.kept[1], job.outputs.back()[0], frame_bytes_);
}

}  // namespace vaestream
