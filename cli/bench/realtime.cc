#include "cli/bench/realtime.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <deque>
#include <future>
#include <thread>

#include "absl/status/status_macros.h"
#include "client/session.h"

namespace vaestream::bench {
namespace {

constexpr int kChunkLatents = 3;
// Ends the search for a refusal where the server has room for almost any number.
constexpr int kMostExtraSessions = 256;

void SleepUntil(double ms) {
  std::this_thread::sleep_for(std::chrono::duration<double, std::milli>(ms - NowMs()));
}

absl::StatusOr<std::unique_ptr<client::Session>> Open(const std::string& address,
                                                      const Latents& latents, double rate,
                                                      client::Callbacks callbacks = {}) {
  v1::Open open = latents.Open();
  open.set_frames_per_second(rate);
  return client::Session::Open(client::Connect(address), open, std::move(callbacks));
}

absl::Status Send(client::Session& session, const Latents& latents, int index) {
  return session.Send(v1::DATA_TYPE_FLOAT32, v1::LAYOUT_TCHW, latents.At(index, kChunkLatents));
}

struct PacedStream {
  std::vector<double> scheduled;  // When each chunk was to be sent, however late it was.
  std::vector<double> done;
  std::unique_ptr<client::Session> session;
  std::future<absl::Status> result;
};

// Holds each session that is admitted until one is refused, and then closes them all.
absl::Status FindLimit(const std::string& address, const Latents& latents, RealtimeReport& report) {
  std::vector<std::unique_ptr<client::Session>> extras;
  while (extras.size() < kMostExtraSessions) {
    auto session = Open(address, latents, report.frames_per_second);
    if (absl::IsResourceExhausted(session.status())) {
      report.refusal = session.status().message();
      break;
    }
    RETURN_IF_ERROR(session.status());
    extras.push_back(*std::move(session));
  }
  report.extra_sessions = static_cast<int>(extras.size());
  for (const auto& session : extras) RETURN_IF_ERROR(session->Finish());
  return absl::OkStatus();
}

void Summarize(std::vector<double> latencies, RealtimeReport& report) {
  std::ranges::sort(latencies);
  const auto rank = [&](size_t percent) {
    return latencies[(latencies.size() * percent + 99) / 100 - 1];
  };
  report.chunks = std::ssize(latencies);
  report.on_time = std::ranges::upper_bound(latencies, report.chunk_ms) - latencies.begin();
  report.p50_ms = rank(50);
  report.p99_ms = rank(99);
  report.max_ms = rank(100);
}

}  // namespace

absl::Status MeasureRealtime(const std::string& address, const Latents& latents,
                             RealtimeReport& report) {
  const int sessions = report.setup.sessions;
  const double period = report.chunk_ms =
      1e3 * kChunkLatents * report.setup.frames_per_latent / report.frames_per_second;
  const int chunks = std::max(1, static_cast<int>(std::ceil(1e3 * report.seconds / period)));
  std::deque<PacedStream> streams(sessions);
  for (int i = 0; i < sessions; ++i) {
    const auto on_done = [&done = streams[i].done](const auto&) { done.push_back(NowMs()); };
    ASSIGN_OR_RETURN(streams[i].session,
                     Open(address, latents, report.frames_per_second, {.on_chunk_done = on_done}),
                     _.SetPrepend() << "real-time session " << i + 1 << " of " << sessions << ": ");
  }
  std::atomic<int64_t> offline_frames = 0;
  const auto on_frame = [&](const client::Frame&) {
    ++offline_frames;
    return absl::OkStatus();
  };
  ASSIGN_OR_RETURN(const auto offline, Open(address, latents, 0, {on_frame}),
                   _.SetPrepend() << "the offline session: ");

  const double start = NowMs();
  std::future<absl::Status> offline_result = std::async(std::launch::async, [&]() -> absl::Status {
    for (int i = 0;; ++i) RETURN_IF_ERROR(Send(*offline, latents, i));
  });
  for (int i = 0; i < sessions; ++i) {
    streams[i].result = std::async(std::launch::async, [&, i]() -> absl::Status {
      PacedStream& stream = streams[i];
      for (int chunk = 0; chunk < chunks; ++chunk) {
        SleepUntil(stream.scheduled.emplace_back(start + period * (chunk + 1.0 * i / sessions)));
        RETURN_IF_ERROR(Send(*stream.session, latents, chunk));
      }
      return stream.session->Finish();
    });
  }
  SleepUntil(start + period * (chunks - 1) / 2);
  absl::Status status = FindLimit(address, latents, report);
  for (PacedStream& stream : streams) status.Update(stream.result.get());
  report.offline_frames_per_second = 1e3 * static_cast<double>(offline_frames) / (NowMs() - start);
  offline->Cancel();
  if (const absl::Status end = offline_result.get(); !absl::IsCancelled(end)) status.Update(end);
  RETURN_IF_ERROR(status);

  std::vector<double> latencies;
  for (const PacedStream& stream : streams) {
    for (int i = 0; i < chunks; ++i) latencies.push_back(stream.done[i] - stream.scheduled[i]);
  }
  Summarize(std::move(latencies), report);
  return absl::OkStatus();
}

}  // namespace vaestream::bench
