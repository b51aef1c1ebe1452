#include "cli/bench/bench.h"

#include <algorithm>
#include <future>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_format.h"
#include "cli/bench/latents.h"
#include "cli/bench/realtime.h"
#include "client/session.h"
#include "decoder/runtime/latents.h"
#include "server/grpc/server.h"

namespace vaestream::bench {
namespace {

// A rebuild takes several steps, so it is timed only where a step is shorter than this.
constexpr double kLongestStepToRebuildMs = 400;

// Drives the decoder directly, with upload and download but no server.
class DeviceBench {
 public:
  DeviceBench(Decoder& decoder, Extent latent, std::vector<PackedLatent> latents)
      : decoder_(decoder), latent_(latent), latents_(std::move(latents)) {}

  absl::Status AddSession() {
    ASSIGN_OR_RETURN(auto session, decoder_.Open({.latent = latent_}));
    sessions_.push_back(std::move(session));
    return absl::OkStatus();
  }

  // Gives every session `count` latents, and returns the time for each latent.
  absl::StatusOr<double> Time(int count, Timeline* timeline = nullptr) {
    const size_t batch = decoder_.MaxBatch(latent_);
    const size_t sessions =
        timeline == nullptr ? sessions_.size() : std::min(batch, sessions_.size());
    const double start = NowMs();
    for (int i = 0; i < count; ++i) {
      const int buffers = i % DecodeState::kStepsInFlight;
      std::vector<Decoder::Step> steps;
      for (size_t s = 0; s < sessions; ++s) {
        if (i >= DecodeState::kStepsInFlight) {
          RETURN_IF_ERROR(sessions_[s]->buffers(buffers).Wait().status());
        }
        steps.push_back({sessions_[s].get(), latents_[(i + s) % latents_.size()], buffers});
        if (steps.size() < batch && s + 1 < sessions) continue;
        RETURN_IF_ERROR(decoder_.Run(steps, {timeline}));
        steps.clear();
      }
    }
    RETURN_IF_ERROR(decoder_.backend().device().Synchronize());
    return (NowMs() - start) / count / static_cast<double>(sessions);
  }

  // Decodes a whole clip in the first session, and returns its time.
  absl::StatusOr<double> TimeClip(int length) {
    DecodeState& session = *sessions_.front();
    const double start = NowMs();
    session.Restart();
    for (int i = 0; i < length + decoder_.clock().FlushSteps(length); ++i) {
      const int buffers = i % DecodeState::kStepsInFlight;
      if (i >= DecodeState::kStepsInFlight) {
        RETURN_IF_ERROR(session.buffers(buffers).Wait().status());
      }
      std::string_view latent;
      if (i < length) latent = latents_[i % latents_.size()];
      RETURN_IF_ERROR(decoder_.Run({{{&session, latent, buffers}}}));
    }
    RETURN_IF_ERROR(decoder_.backend().device().Synchronize());
    return NowMs() - start;
  }

 private:
  Decoder& decoder_;
  const Extent latent_;
  const std::vector<PackedLatent> latents_;
  std::vector<std::unique_ptr<DecodeState>> sessions_;
};

absl::StatusOr<std::vector<PackedLatent>> Pack(const Decoder& decoder, const Latents& latents) {
  return PackLatents(decoder.info(), decoder.backend().dtype(),
                     {.latents = Latents::kCount,
                      .extent = latents.extent(),
                      .channels_first = false,
                      .normalized = true,
                      .data = latents.all()});
}

absl::Status MeasureDevice(Decoder& decoder, const Options& options, const Latents& latents,
                           Report& report) {
  Device& device = decoder.backend().device();
  ASSIGN_OR_RETURN(auto packed, Pack(decoder, latents));
  DeviceBench bench(decoder, latents.extent(), std::move(packed));
  for (int i = 0; i < options.sessions; ++i) RETURN_IF_ERROR(bench.AddSession());
  // Two steps with frames fill the caches and load the kernels.
  RETURN_IF_ERROR(bench.Time(decoder.schedule().lookahead() + 2).status());
  ASSIGN_OR_RETURN(const double estimate, bench.Time(1));
  report.timed_latents =
      options.latents > 0
          ? options.latents
          : std::max(2, static_cast<int>(options.seconds * 1e3 / estimate / options.sessions));
  report.total_mib = Mebibytes(device.ResidentBytes());
  RETURN_IF_ERROR(bench.Time(report.timed_latents).status());
  ASSIGN_OR_RETURN(report.ms_per_latent, bench.Time(report.timed_latents));
  report.growth_mib = Mebibytes(device.ResidentBytes()) - report.total_mib;

  Timeline timeline(device);
  RETURN_IF_ERROR(bench.Time(std::clamp(report.timed_latents / 2, 1, 31), &timeline).status());
  ASSIGN_OR_RETURN(const std::vector<Timeline::Row> rows, timeline.Finish());
  for (const Timeline::Row& row : rows) {
    const Layer& layer = *std::ranges::find(decoder.schedule().layers(), row.section, &Layer::name);
    report.layers.push_back({row, Describe(layer.fused), std::string(layer.set->name())});
  }

  report.cache_mib = Mebibytes(TotalBytes(decoder.schedule().pages(latents.extent()).cache));
  const double before = Mebibytes(device.ResidentBytes());
  const size_t allocated_before = device.allocated_bytes();
  // Where no further session fits, there is no figure.
  if (!bench.AddSession().ok()) return absl::OkStatus();
  RETURN_IF_ERROR(bench.Time(2).status());
  // The driver's count includes overheads, but misses memory that its pool already held.
  report.session_mib = std::max(Mebibytes(device.ResidentBytes()) - before,
                                Mebibytes(device.allocated_bytes() - allocated_before));
  return absl::OkStatus();
}

// When the first latent was sent, and when the frames of each had all arrived.
struct StreamTimes {
  double first_sent = 0;
  std::vector<double> done;
};

absl::StatusOr<StreamTimes> Stream(const std::shared_ptr<grpc::Channel>& channel,
                                   const Latents& latents, int count, int first_wanted = 0) {
  v1::Open open = latents.Open();
  open.set_first_wanted_latent(first_wanted);
  StreamTimes times;
  ASSIGN_OR_RETURN(const auto session,
                   client::Session::Open(channel, open, {.on_chunk_done = [&](const auto&) {
                                           times.done.push_back(NowMs());
                                         }}));
  times.first_sent = NowMs();
  for (int i = 0; i < count; ++i) {
    RETURN_IF_ERROR(session->Send(v1::DATA_TYPE_FLOAT32, v1::LAYOUT_TCHW, latents.At(i)));
  }
  RETURN_IF_ERROR(session->Finish());
  return times;
}

// The median time from sending a new session's first latent to having the frames of latent
// `wanted`, which come `lag` latents later.
absl::StatusOr<double> TimeToReach(const std::shared_ptr<grpc::Channel>& channel,
                                   const Latents& latents, int wanted, int lag, int runs) {
  std::vector<double> results(runs);
  for (double& ms : results) {
    ASSIGN_OR_RETURN(const StreamTimes times, Stream(channel, latents, wanted + 1 + lag, wanted));
    ms = times.done.back() - times.first_sent;
  }
  std::ranges::sort(results);
  return results[runs / 2];
}

absl::Status MeasureServer(Decoder& decoder, const Options& options, const Latents& latents,
                           Report& report) {
  ASSIGN_OR_RETURN(const auto server, Server::Start(decoder, {.model_name = options.model_name}));
  const std::shared_ptr<grpc::Channel> channel = client::Connect(server->address());

  const int lag = decoder.schedule().lookahead();
  std::vector<std::future<absl::StatusOr<StreamTimes>>> streams(options.sessions);
  for (auto& stream : streams) {
    stream = std::async(std::launch::async,
                        [&] { return Stream(channel, latents, lag + 2 * report.timed_latents); });
  }
  std::vector<double> done;
  for (auto& stream : streams) {
    ASSIGN_OR_RETURN(const StreamTimes times, stream.get());
    done.insert(done.end(), times.done.begin() + lag, times.done.end());
  }
  std::ranges::sort(done);
  const size_t half = done.size() / 2;
  report.grpc_ms_per_latent = (done.back() - done[half - 1]) / static_cast<double>(half);

  ASSIGN_OR_RETURN(report.first_frame_ms, TimeToReach(channel, latents, 0, lag, lag > 0 ? 1 : 5));
  if (report.ms_per_latent > kLongestStepToRebuildMs) return absl::OkStatus();
  const int runs = 3 * report.ms_per_latent < kLongestStepToRebuildMs ? 3 : 1;
  ASSIGN_OR_RETURN(const double ms,
                   TimeToReach(channel, latents, decoder.schedule().history(), lag, runs));
  report.rebuild_ms = ms - report.ms_per_latent;
  return absl::OkStatus();
}

absl::StatusOr<Latents> MakeLatents(const Decoder& decoder, const Options& options) {
  const int stride = decoder.info().spatial_stride;
  const Extent latent = {options.frame.height / stride, options.frame.width / stride};
  if (latent.Scaled(stride) != options.frame) {
    return absl::InvalidArgumentError(
        absl::StrFormat("--size is %dx%d, but both sides must be multiples of %d",
                        options.frame.width, options.frame.height, stride));
  }
  RETURN_IF_ERROR(decoder.Check({.latent = latent}));
  return Latents(decoder.info(), latent);
}

Setup MakeSetup(Decoder& decoder, const Options& options) {
  const Backend& backend = decoder.backend();
  return {.model = options.model_name,
          .device = backend.device().name(),
          .operator_set = std::string(backend.name()),
          .precision = std::string(decoder.precision()),
          .frame = options.frame,
          .frames_per_latent = decoder.info().temporal_stride,
          .sessions = options.sessions};
}

}  // namespace

absl::StatusOr<Report> Run(Decoder& decoder, const Options& options) {
  ASSIGN_OR_RETURN(const Latents latents, MakeLatents(decoder, options));
  Report report = {.setup = MakeSetup(decoder, options)};
  RETURN_IF_ERROR(MeasureDevice(decoder, options, latents, report));
  RETURN_IF_ERROR(MeasureServer(decoder, options, latents, report));
  ASSIGN_OR_RETURN(report.copy_bytes_per_second, MeasureCopyBandwidth(decoder.backend().device()));
  return report;
}

absl::StatusOr<ClipReport> RunClips(Decoder& decoder, const Options& options) {
  ASSIGN_OR_RETURN(const Latents latents, MakeLatents(decoder, options));
  ClipReport report = {.setup = MakeSetup(decoder, options), .latents = options.clip_latents};
  {
    ASSIGN_OR_RETURN(auto packed, Pack(decoder, latents));
    DeviceBench bench(decoder, latents.extent(), std::move(packed));
    RETURN_IF_ERROR(bench.AddSession());
    for (const double end = NowMs() + options.seconds * 1e3;
         report.timed_clips == 0 || NowMs() < end; ++report.timed_clips) {
      RETURN_IF_ERROR(bench.TimeClip(report.latents).status());
    }
    for (int i = 0; i < report.timed_clips; ++i) {
      ASSIGN_OR_RETURN(const double ms, bench.TimeClip(report.latents));
      report.ms_per_clip += ms / report.timed_clips;
    }
    report.total_mib = Mebibytes(decoder.backend().device().ResidentBytes());
  }
  ASSIGN_OR_RETURN(const auto server, Server::Start(decoder, {.model_name = options.model_name,
                                                              .warm_up = {options.frame}}));
  const std::shared_ptr<grpc::Channel> channel = client::Connect(server->address());
  const double start = NowMs();
  for (int i = 0; i < report.timed_clips; ++i) {
    RETURN_IF_ERROR(Stream(channel, latents, report.latents).status());
  }
  report.grpc_ms_per_clip = (NowMs() - start) / report.timed_clips;
  return report;
}

absl::StatusOr<RealtimeReport> RunRealtime(Decoder& decoder, const Options& options) {
  ASSIGN_OR_RETURN(const Latents latents, MakeLatents(decoder, options));
  RealtimeReport report = {.setup = MakeSetup(decoder, options),
                           .frames_per_second = options.frames_per_second,
                           .seconds = options.seconds};
  ASSIGN_OR_RETURN(const auto server, Server::Start(decoder, {.model_name = options.model_name,
                                                              .warm_up = {options.frame}}));
  RETURN_IF_ERROR(MeasureRealtime(server->address(), latents, report));
  return report;
}

}  // namespace vaestream::bench
