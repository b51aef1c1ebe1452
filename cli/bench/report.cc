#include "cli/bench/report.h"

#include <cmath>

#include "absl/strings/str_format.h"
#include "nlohmann/json.hpp"

namespace vaestream::bench {
namespace {

double Teraflops(const Timeline::Row& row) { return row.flops / row.ms / 1e9; }
double Gigabytes(const Timeline::Row& row) { return row.bytes / row.ms / 1e6; }
double Rounded(double value) { return std::round(value * 1e3) / 1e3; }

std::string Size(const Setup& setup) {
  return absl::StrFormat("%dx%d", setup.frame.width, setup.frame.height);
}

std::string Heading(const Setup& setup) {
  return absl::StrFormat("%s at %s on %s: %s operators, %s, %d session%s\n", setup.model,
                         Size(setup), setup.device, setup.operator_set, setup.precision,
                         setup.sessions, setup.sessions == 1 ? "" : "s");
}

// One line: the setup, then `figures`.
std::string Dump(const Setup& setup, const nlohmann::ordered_json& figures) {
  nlohmann::ordered_json json = {{"model", setup.model},         {"size", Size(setup)},
                                 {"device", setup.device},       {"operators", setup.operator_set},
                                 {"precision", setup.precision}, {"sessions", setup.sessions}};
  json.update(figures);
  return json.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace) + "\n";
}

double OnTimeShare(const RealtimeReport& report) {
  return static_cast<double>(report.on_time) / static_cast<double>(report.chunks);
}

}  // namespace

std::string ToText(const Report& report) {
  std::string text = absl::StrFormat("%-38s %-40s %-15s %8s %8s %6s\n", "layer", "operation",
                                     "kernel", "ms", "TFLOP/s", "GB/s");
  for (const auto& [row, operation, set] : report.layers) {
    absl::StrAppendFormat(&text, "%-38s %-40s %-15s %8.3f %8s %6s\n", row.section, operation,
                          set + "/" + row.kernel, row.ms,
                          row.flops > 0 ? absl::StrFormat("%.2f", Teraflops(row)) : "",
                          row.bytes > 0 ? absl::StrFormat("%.0f", Gigabytes(row)) : "");
  }
  text += "\n" + Heading(report.setup);
  for (const auto& [where, ms] : {std::pair("on the device", report.ms_per_latent),
                                  std::pair("through gRPC", report.grpc_ms_per_latent)}) {
    absl::StrAppendFormat(&text, "  %-14s %.2f ms_per_latent, %.1f frames a second\n", where, ms,
                          1e3 * report.setup.frames_per_latent / ms);
  }
  absl::StrAppendFormat(&text, "  %-14s %.1f ms\n", "first frame", report.first_frame_ms);
  if (report.rebuild_ms) {
    absl::StrAppendFormat(&text, "  %-14s %.1f ms, %.1f steps\n", "rebuild", *report.rebuild_ms,
                          *report.rebuild_ms / report.ms_per_latent);
  }
  absl::StrAppendFormat(
      &text,
      "  %-14s %.0f MiB a session (its caches need %.0f), %.0f in all, %+.0f over %d latents\n",
      "memory", report.session_mib, report.cache_mib, report.total_mib, report.growth_mib,
      2 * report.timed_latents);
  absl::StrAppendFormat(&text, "  %-14s %.0f GB/s\n", "plain copy",
                        report.copy_bytes_per_second / 1e9);
  return text;
}

std::string ToJson(const Report& report) {
  nlohmann::ordered_json json = {{"timed_latents", report.timed_latents},
                                 {"ms_per_latent", Rounded(report.ms_per_latent)},
                                 {"grpc_ms_per_latent", Rounded(report.grpc_ms_per_latent)},
                                 {"first_frame_ms", Rounded(report.first_frame_ms)},
                                 {"cache_mib", Rounded(report.cache_mib)},
                                 {"session_mib", Rounded(report.session_mib)},
                                 {"total_mib", Rounded(report.total_mib)},
                                 {"growth_mib", Rounded(report.growth_mib)},
                                 {"copy_gb_per_s", Rounded(report.copy_bytes_per_second / 1e9)}};
  if (report.rebuild_ms) {
    json["rebuild_ms"] = Rounded(*report.rebuild_ms);
    json["rebuild_steps"] = Rounded(*report.rebuild_ms / report.ms_per_latent);
  }
  for (const auto& [row, operation, set] : report.layers) {
    json["layers"].push_back({{"layer", row.section},
                              {"operation", operation},
                              {"operators", set},
                              {"kernel", row.kernel},
                              {"ms", Rounded(row.ms)},
                              {"tflop_per_s", Rounded(Teraflops(row))},
                              {"gb_per_s", Rounded(Gigabytes(row))}});
  }
  return Dump(report.setup, json);
}

std::string ToText(const ClipReport& report) {
  const int frames = 1 + (report.latents - 1) * report.setup.frames_per_latent;
  return Heading(report.setup) + absl::StrFormat(
                                     "  clip           %d latents, %d frames\n"
                                     "  on the device  %.1f ms_per_clip\n"
                                     "  through gRPC   %.1f ms_per_clip\n"
                                     "  memory         %.0f MiB in all\n",
                                     report.latents, frames, report.ms_per_clip,
                                     report.grpc_ms_per_clip, report.total_mib);
}

std::string ToJson(const ClipReport& report) {
  return Dump(report.setup, {{"clip_latents", report.latents},
                             {"timed_clips", report.timed_clips},
                             {"ms_per_clip", Rounded(report.ms_per_clip)},
                             {"grpc_ms_per_clip", Rounded(report.grpc_ms_per_clip)},
                             {"total_mib", Rounded(report.total_mib)}});
}

std::string ToText(const RealtimeReport& report) {
  return Heading(report.setup) +
         absl::StrFormat(
             "  real time      %g frames a second for %g s, in chunks of %.0f ms\n"
             "  on time        %.2f%%, %d of %d chunks\n"
             "  latency        p50 %.1f ms, p99 %.1f ms, max %.1f ms\n"
             "  offline job    %.1f frames a second\n"
             "  past capacity  %d more admitted, %s%s\n",
             report.frames_per_second, report.seconds, report.chunk_ms, 100 * OnTimeShare(report),
             report.on_time, report.chunks, report.p50_ms, report.p99_ms, report.max_ms,
             report.offline_frames_per_second, report.extra_sessions,
             report.refusal.empty() ? "and none refused" : "then refused: ", report.refusal);
}

std::string ToJson(const RealtimeReport& report) {
  return Dump(report.setup,
              {{"frames_per_second", report.frames_per_second},
               {"seconds", report.seconds},
               {"chunk_ms", Rounded(report.chunk_ms)},
               {"chunks", report.chunks},
               {"chunks_on_time", report.on_time},
               {"on_time_share", OnTimeShare(report)},
               {"p50_ms", Rounded(report.p50_ms)},
               {"p99_ms", Rounded(report.p99_ms)},
               {"max_ms", Rounded(report.max_ms)},
               {"offline_frames_per_second", Rounded(report.offline_frames_per_second)},
               {"extra_sessions", report.extra_sessions},
               {"refusal", report.refusal}});
}

}  // namespace vaestream::bench
