#include "server/scheduling/warm_up.h"

#include <algorithm>
#include <vector>

#include "absl/log/log.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "decoder/runtime/latents.h"
#include "decoder/runtime/size_check.h"
#include "kernels/selfcheck/seeded.h"

namespace vaestream {
namespace {

// The first latent has its own kernels, the second loads the others, and then the caches are full.
constexpr int kUntimedSteps = 2;
// Two are timed, so that a pause in one can be told.
constexpr int kLeastSteps = kUntimedSteps + 2;
constexpr int kMostSteps = 10;
constexpr absl::Duration kLongestTiming = absl::Milliseconds(150);

constexpr Extent kUsualFrame = {480, 832};

absl::Status Time(Decoder& decoder, Workload workload, StepCosts& costs) {
  ASSIGN_OR_RETURN(const auto session, decoder.Open({.latent = workload.latent}));
  // Not zeros, on which a GPU runs faster.
  const std::vector<float> values =
      SeededValues(0, workload.latent.pixels() * decoder.info().latent_channels, 1.73F);
  ASSIGN_OR_RETURN(const std::vector<PackedLatent> packed,
                   PackLatents(decoder.info(), decoder.backend().dtype(),
                               {.latents = 1,
                                .extent = workload.latent,
                                .normalized = true,
                                .data = {reinterpret_cast<const char*>(values.data()),
                                         values.size() * sizeof(float)}}));
  // While frames lag, the first steps of a clip leave the later layers out.
  if (decoder.schedule().lookahead() > 0) {
    RETURN_IF_ERROR(session->SkipToSteadySteps(decoder.backend().device()));
  }
  absl::Duration timed;
  for (int step = 0; step < kLeastSteps || (step < kMostSteps && timed < kLongestTiming); ++step) {
    const absl::Time start = absl::Now();
    RETURN_IF_ERROR(decoder.Run({{{session.get(), packed.front()}}}));
    const absl::StatusOr<StepResult> result = session->buffers(0).Wait();
    // Noise may overflow where real latents do not; the step has still run.
    if (!result.ok() && !absl::IsOutOfRange(result.status())) return result.status();
    if (step < kUntimedSteps) continue;
    const absl::Time now = absl::Now();
    const absl::Duration time = result.ok() ? absl::Milliseconds(result->device_ms) : now - start;
    costs.Observe(workload, time, now);
    timed += time;
  }
  const Extent frame = workload.latent.Scaled(decoder.info().spatial_stride);
  LOG(INFO) << absl::StrFormat("Warmed up at %dx%d: reckoning with %.1f ms a latent", frame.width,
                               frame.height, absl::ToDoubleMilliseconds(costs.Estimate(workload)));
  return absl::OkStatus();
}

absl::Status Check(const Decoder& decoder, Extent latent) {
  // Loading the model has checked frames as small as these.
  if (std::max(latent.height, latent.width) == decoder.info().least_latent_side) {
    return absl::OkStatus();
  }
  absl::Status status = CheckKernelsAt(decoder.schedule(), latent);
  if (!absl::IsResourceExhausted(status)) return status;
  LOG(WARNING) << "There is no room to check the kernels at this size: " << status.message();
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<StepCosts> WarmUp(std::span<Decoder* const> decoders,
                                 std::span<const Extent> frames) {
  StepCosts costs;
  for (int model = 0; model < std::ssize(decoders); ++model) {
    Decoder& decoder = *decoders[model];
    const auto warm = [&](Extent frame) -> absl::Status {
      const auto side = [&info = decoder.info()](int pixels) {
        return std::max(CeilDiv(pixels, info.spatial_stride), info.least_latent_side);
      };
      const Extent latent = {side(frame.height), side(frame.width)};
      RETURN_IF_ERROR(Time(decoder, {model, latent}, costs));
      return Check(decoder, latent);
    };
    for (const Extent frame : frames) {
      RETURN_IF_ERROR(warm(frame)).SetPrepend() << "cannot warm up: ";
    }
    if (!frames.empty()) continue;
    const bool on_gpu = decoder.backend().name() != kCpuSet;
    absl::Status status = warm(on_gpu ? kUsualFrame : Extent{1, 1});
    if (on_gpu && absl::IsResourceExhausted(status)) status = warm({1, 1});
    RETURN_IF_ERROR(status).SetPrepend() << "cannot warm up: ";
  }
  return costs;
}

}  // namespace vaestream
