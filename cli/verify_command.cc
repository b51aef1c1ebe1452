#include "cli/verify_command.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "absl/log/log.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "cli/clip.h"
#include "cli/progress.h"
#include "cli/signal_guard.h"
#include "cli/staged_output.h"
#include "cli/verify_report.h"
#include "decoder/families/load_model.h"
#include "decoder/runtime/load_decoder.h"
#include "decoder/verify/plain_decoder.h"
#include "decoder/verify/verdict.h"

namespace vaestream::cli {
namespace {

constexpr int kSeededLatents = 3;
constexpr int kFileLatents = 16;
constexpr Extent kSeededFrame = {96, 128};
// The first latent has kernels of its own, and the second runs those of a steady step.
constexpr int kBriefLatents = 2;
constexpr Extent kBriefFrame = {32, 32};
// A few seconds of a CPU. Some models have no clip that is cheaper.
constexpr double kMostBriefCpuFlops = 5e11;

struct Pair {
  std::unique_ptr<Decoder> tested, plain;
  std::optional<DType> emulated;
};

// The CPU has no 16-bit kernels, but can round what they would store.
std::optional<DType> TypeToEmulate(const OperatorRequest& request) {
  if (request.precision != Precision::kFp16 && request.precision != Precision::kBf16) return {};
  const bool on_cpu = request.set == kCpuSet || (request.set.empty() && !ResolveHere(request).ok());
  return on_cpu ? std::optional(GpuDType(*request.precision)) : std::nullopt;
}

absl::StatusOr<Pair> Load(const std::string& source, const OperatorRequest& request) {
  Pair pair = {.emulated = TypeToEmulate(request)};
  if (pair.emulated) {
    ASSIGN_OR_RETURN(Model model, LoadModel(source));
    ASSIGN_OR_RETURN(pair.plain, MakePlainDecoder(model, /*on_gpu=*/false));
    for (Weights& weights : model.weights) RoundTo(*pair.emulated, weights.filter);
    ASSIGN_OR_RETURN(pair.tested, MakePlainDecoder(model, /*on_gpu=*/false));
    return pair;
  }
  const auto add_plain = [&](Decoder& decoder, Model& model) -> absl::Status {
    ASSIGN_OR_RETURN(pair.plain, MakePlainDecoderBeside(decoder, model));
    return absl::OkStatus();
  };
  ASSIGN_OR_RETURN(Decoders decoders, LoadDecoders({&source, 1}, request, add_plain));
  pair.tested = std::move(decoders.front());
  return pair;
}

// The middle `extent` of each plane of the file's first `count` latents.
std::string ReadCropped(const LatentFile& file, int64_t count, Extent extent) {
  const size_t value_bytes = ByteSize(file.dtype());
  const int64_t top = (file.height() - extent.height) / 2;
  const int64_t left = (file.width() - extent.width) / 2;
  const std::string whole = file.Read(0, count);
  std::string cropped;
  for (int64_t plane = 0; plane < count * file.channels(); ++plane) {
    for (int64_t row = top; row < top + extent.height; ++row) {
      cropped.append(whole, ((plane * file.height() + row) * file.width() + left) * value_bytes,
                     extent.width * value_bytes);
    }
  }
  return cropped;
}

absl::StatusOr<Comparison> CompareFile(const Pair& pair, const VerifyOptions& options) {
  const ModelInfo& info = pair.plain->info();
  v1::Model model;
  model.set_architecture(info.architecture);
  model.set_latent_channels(info.latent_channels);
  model.set_spatial_stride(info.spatial_stride);
  ASSIGN_OR_RETURN(const Clip clip, Clip::Open(options.input, model));
  std::ranges::for_each(clip.warnings, Progress::Warn);
  const LatentFile& file = clip.file;
  if (file.channels() != info.latent_channels) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "%s has %d channels, but the model takes %d. %s", options.input.latents, file.channels(),
        info.latent_channels, ExplainMismatch(file.reading(), info.latent_channels)));
  }
  const auto cells = [&](int64_t has, int pixels) {
    return static_cast<int>(std::min<int64_t>(has, CeilDiv(pixels, info.spatial_stride)));
  };
  const Extent most = options.frame.value_or(Extent{1 << 20, 1 << 20});
  const Extent extent = {cells(file.height(), most.height), cells(file.width(), most.width)};
  const int64_t count =
      std::min<int64_t>(file.latents(), options.count > 0 ? options.count : kFileLatents);
  const std::string data = ReadCropped(file, count, extent);
  RETURN_IF_ERROR(file.CheckUnchanged());
  return Compare(*pair.tested, *pair.plain,
                 {.latents = count,
                  .extent = extent,
                  .dtype = file.dtype(),
                  .channels_first = false,
                  .normalized = clip.options.space == v1::LATENT_SPACE_NORMALIZED,
                  .data = data},
                 pair.emulated);
}

absl::StatusOr<std::unique_ptr<StagedOutput>> StagePicture(const VerifyOptions& options) {
  ASSIGN_OR_RETURN(auto staged, StagedOutput::Create(options.picture, options.input.latents));
  if (staged->kind() == OutputKind::kPng) return staged;
  return absl::InvalidArgumentError(
      absl::StrCat(options.picture, ": the pictures go side by side in one file; name a .png"));
}

absl::Status WritePicture(const Comparison& comparison, const VerifyOptions& options) {
  if (comparison.expected.empty()) {
    Progress::Warn(
        absl::StrCat("no frame came before the overflow, so ", options.picture, " is not written"));
    return absl::OkStatus();
  }
  const SignalGuard signals;
  ASSIGN_OR_RETURN(const auto staged, StagePicture(options));
  RETURN_IF_ERROR(WriteSideBySide(comparison, staged->path())).SetPrepend()
      << options.picture << ": ";
  RETURN_IF_ERROR(signals.status());
  return staged->Commit();
}

// An upper bound, since the steps at a clip's ends leave layers out.
double BriefFlops(const Decoder& decoder) {
  const Schedule& schedule = decoder.schedule();
  double step = 0;
  for (const Layer& layer : schedule.layers()) {
    step += layer.StepFlops(schedule.graph(), LatentCovering(decoder.info(), kBriefFrame));
  }
  return step * (kBriefLatents + decoder.clock().FlushSteps(kBriefLatents));
}

}  // namespace

absl::Status Verify(const std::string& source, const OperatorRequest& request,
                    const VerifyOptions& options) {
  // These faults are reported before a model is downloaded.
  const bool has_file = !options.input.latents.empty();
  if (has_file) {
    RETURN_IF_ERROR(Clip::Open(options.input, std::nullopt).status());
  }
  if (!options.picture.empty()) {
    RETURN_IF_ERROR(StagePicture(options).status());
  }

  ASSIGN_OR_RETURN(const Pair pair, Load(source, request));
  ASSIGN_OR_RETURN(const Comparison comparison,
                   has_file ? CompareFile(pair, options)
                            : CompareSeeded(*pair.tested, *pair.plain,
                                            options.count > 0 ? options.count : kSeededLatents,
                                            options.frame.value_or(kSeededFrame), pair.emulated));
  const Backend& backend = pair.tested->backend();
  const std::string_view precision =
      pair.emulated ? Name(*pair.emulated) : pair.tested->precision();
  absl::PrintF("%s: %s in %s, %s on %s\n", source, pair.tested->info().architecture, precision,
               pair.emulated ? "emulated" : absl::StrCat("with the ", backend.name(), " operators"),
               backend.device().name());
  absl::PrintF(
      "%s", ReportOf(comparison, precision, has_file ? options.input.latents : "seeded latents"));
  if (!options.picture.empty()) {
    RETURN_IF_ERROR(WritePicture(comparison, options));
  }
  RETURN_IF_ERROR(Judge(comparison, precision));
  const std::string overflow = DescribeFp16Overflow(comparison);
  if (!overflow.empty() && precision != "bf16") {
    Progress::Warn("fp16, the default on a GPU, may overflow: " + overflow);
  }
  absl::PrintF("passed\n");
  return absl::OkStatus();
}

std::optional<double> VerifyBriefly(const std::string& name, Decoder& decoder, Model& model) {
  if (decoder.backend().name() == kCpuSet && BriefFlops(decoder) > kMostBriefCpuFlops) {
    LOG(INFO) << "Not verifying " << name << ", which is slow on the CPU; `vaestream verify` does";
    return std::nullopt;
  }
  const auto plain = MakePlainDecoderBeside(decoder, model);
  const absl::StatusOr<Comparison> comparison =
      plain.ok() ? CompareSeeded(decoder, **plain, kBriefLatents, kBriefFrame) : plain.status();
  if (!comparison.ok()) {
    LOG(WARNING) << "Could not verify " << name << ": " << comparison.status().message();
    return std::nullopt;
  }
  if (const absl::Status verdict = Judge(*comparison, decoder.precision()); verdict.ok()) {
    LOG(INFO) << absl::StrFormat("Verified %s: %s gives %.1f dB against plain fp32", name,
                                 decoder.precision(), comparison->worst_psnr);
  } else {
    LOG(WARNING) << "On seeded latents, " << name << " misses its bar: " << verdict.message()
                 << ". `vaestream verify --latents FILE` judges it on your own";
  }
  return comparison->worst_psnr;
}

}  // namespace vaestream::cli
