// The figures of one benchmark run, and how they are printed.
#ifndef VAESTREAM_CLI_BENCH_REPORT_H_
#define VAESTREAM_CLI_BENCH_REPORT_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "kernels/device/frames.h"
#include "kernels/device/timeline.h"

namespace vaestream::bench {

struct LayerRow {
  Timeline::Row timing;
  std::string operation;
  std::string operator_set;
};

struct Setup {
  std::string model;
  std::string device;
  std::string operator_set;
  std::string precision;
  Extent frame;
  int frames_per_latent = 0;
  int sessions = 0;
};

struct Report {
  Setup setup;

  // With several sessions, times are for each latent of any session.
  int timed_latents = 0;  // In each session, after as many untimed.
  double ms_per_latent = 0;
  double grpc_ms_per_latent = 0;
  double first_frame_ms = 0;  // From sending a new session's first latent to having its frame.
  // What replaying a whole tail through gRPC adds to the next latent's step. Unset on slow devices.
  std::optional<double> rebuild_ms;

  double cache_mib = 0;    // What the caches need, by count.
  double session_mib = 0;  // What one more session took.
  double total_mib = 0;    // All that is in use with `sessions` open.
  double growth_mib = 0;   // Over the untimed and the timed latents.

  double copy_bytes_per_second = 0;
  std::vector<LayerRow> layers;
};

struct ClipReport {
  Setup setup;
  int latents = 0;
  int timed_clips = 0;  // After as many untimed.
  double ms_per_clip = 0;
  double grpc_ms_per_clip = 0;  // With the opening of its session.
  double total_mib = 0;
};

struct RealtimeReport {
  Setup setup;
  double frames_per_second = 0;
  double seconds = 0;

  // A chunk's latency runs from when it was due to be sent until all its frames had arrived. It is
  // on time if that is within `chunk_ms`, the time for which they play.
  double chunk_ms = 0;
  int64_t chunks = 0;
  int64_t on_time = 0;
  double p50_ms = 0;
  double p99_ms = 0;
  double max_ms = 0;

  double offline_frames_per_second = 0;
  int extra_sessions = 0;  // Admitted in mid-run, before the refusal.
  std::string refusal;     // Empty if none came.
};

std::string ToText(const Report& report);
std::string ToJson(const Report& report);
std::string ToText(const ClipReport& report);
std::string ToJson(const ClipReport& report);
std::string ToText(const RealtimeReport& report);
std::string ToJson(const RealtimeReport& report);

}  // namespace vaestream::bench

#endif  // VAESTREAM_CLI_BENCH_REPORT_H_
