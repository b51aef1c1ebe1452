#include "kernels/sets/epilogue_pass.h"

#include <algorithm>

#include "absl/status/status_macros.h"
#include "kernels/forms/winograd.h"

namespace vaestream {
namespace {

MixArgs PlanMix(const EpiloguePass::Options& options, Form from, Form to) {
  const int frames = options.shape.frames;
  MixArgs args = {.frames = frames,
                  .pixels = options.shape.extent.pixels(),
                  .channels = options.channels,
                  .bias = options.bias,
                  .gamma = options.gamma,
                  .norm = options.epilogue.norm,
                  .epsilon = options.epilogue.epsilon};
  // A side that is plain gets the matrix that only picks out its frames.
  const Winograd winograd(frames);
  for (int j = 0; j < frames + 2; ++j) {
    for (int t = 0; t < frames; ++t) {
      args.before[t][j] = static_cast<float>(IsTile(from, frames) ? winograd.output[t][j] : j == t);
    }
    for (int t = 0; t < frames + 2; ++t) {
      args.after[j][t] = static_cast<float>(IsTile(to, frames) ? winograd.input[j][t] : t == j + 2);
    }
  }
  return args;
}

BandArgs PlanBands(const EpiloguePass::Options& options, Form from, Form to) {
  const Form form = BandRows(from) > 0 ? from : to;
  const int tile = TileFrames(form);
  const int64_t plane = PlaneExtent(options.shape.extent, form).pixels() * options.channels;
  return {.frames = std::max(tile, 1),
          .rows = BandRows(form),
          .extent = options.shape.extent,
          .channels = options.channels,
          .from_bands = from == form,
          .to_bands = to == form,
          .in_plane = plane * options.frames_in_plane,
          .normed_plane = plane,
          .bias = options.bias,
          .gamma = options.gamma,
          .norm = options.epilogue.norm,
          .epsilon = options.epilogue.epsilon,
          .along_time = tile > 0 ? Winograd(tile).ForKernels() : Transform{},
          .along_rows = Winograd(BandRows(form)).ForKernels()};
}

int NormedPages(const Epilogue& epilogue, int frames) {
  return epilogue.normed() || epilogue.form != Form::kPlain ? PagesFor(epilogue.form, frames) : 0;
}

}  // namespace

MixArgs::Pages EpiloguePages(const Epilogue& epilogue, const Job& job, int first, int frames) {
  MixArgs::Pages pages;
  if (epilogue.residual) std::copy_n(&job.inputs.back()[first], frames, pages.residual);
  if (epilogue.raw) std::copy_n(&job.outputs.front()[first], frames, pages.raw);
  std::copy_n(&job.outputs.back()[first], NormedPages(epilogue, frames), pages.normed);
  std::ranges::copy(job.kept, pages.kept);
  return pages;
}

EpiloguePass::EpiloguePass(EpilogueKernels& kernels, Device& device, DType dtype,
                           const Options& options)
    : kernels_(kernels),
      device_(device),
      options_(options),
      dtype_(dtype),
      frame_bytes_(FrameBytes(options.shape.extent, options.channels, dtype)),
      from_(FormOfLaunch(options.sums_form, options.shape.frames)),
      to_(FormOfLaunch(options.epilogue.form, options.shape.frames)) {
  if (BandRows(from_) > 0 || BandRows(to_) > 0) {
    bands_ = PlanBands(options, from_, to_);
  } else if (TileFrames(from_) > 0 || TileFrames(to_) > 0) {
    mix_ = PlanMix(options, from_, to_);
  }
}

absl::Status EpiloguePass::Run(std::span<const Job> jobs, Sums sums,
                               const RunContext& context) const {
  if (bands_) return Mix(*bands_, &EpilogueKernels::MixBands, jobs, sums, context);
  if (mix_) return Mix(*mix_, &EpilogueKernels::Mix, jobs, sums, context);
  if (options_.epilogue.raw || options_.epilogue.normed()) {
    RETURN_IF_ERROR(Finish(jobs, sums, context));
  }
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

template <typename Args>
absl::Status EpiloguePass::Mix(Args args, absl::Status (EpilogueKernels::*launch)(const Args&),
                               std::span<const Job> jobs, Sums sums,
                               const RunContext& context) const {
  const Epilogue& epilogue = options_.epilogue;
  const int frames = options_.shape.frames;
  const int total = static_cast<int>(jobs.size()) * frames;
  const int sum_pages = PagesFor(from_, args.frames);
  for (int i = 0; i < total; i += args.frames) {
    const Job& job = jobs[i / frames];
    const int first = i % frames;
    MixArgs::Pages& pages = args.job[args.jobs++] =
        EpiloguePages(epilogue, job, first, args.frames);
    for (int j = 0; j < sum_pages; ++j) pages.in[j] = sums(job, first + j);
    if (args.jobs < std::ssize(args.job) && i + args.frames < total) continue;
    RETURN_IF_ERROR((kernels_.*launch)(args));
    args.jobs = 0;
  }
  const auto bytes = [&](Form form) {
    return PageBytes(options_.shape.extent, options_.channels, dtype_, form);
  };
  const int plain_pages = args.frames * (epilogue.residual + epilogue.raw) + 2 * KeptFrames(to_);
  const size_t moved = sum_pages * bytes(from_) + plain_pages * frame_bytes_ +
                       NormedPages(epilogue, args.frames) * bytes(to_);
  return context.Mark("mix", 0, static_cast<double>(moved) * total / args.frames);
}

// The tile after a clip's first frame is mixed with zeros and that frame.
absl::Status EpiloguePass::KeepFirstFrame(const Job& job) const {
  if (job.kept.empty()) return absl::OkStatus();
  RETURN_IF_ERROR(device_.Fill(job.kept[0], 0, frame_bytes_));
  return device_.Copy(Queue::kCompute, job.kept[1], job.outputs.back()[0], frame_bytes_);
}

}  // namespace vaestream
