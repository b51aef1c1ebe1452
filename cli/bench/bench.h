// `vaestream bench`.
#ifndef VAESTREAM_CLI_BENCH_BENCH_H_
#define VAESTREAM_CLI_BENCH_BENCH_H_

#include <string>

#include "absl/status/statusor.h"
#include "cli/bench/report.h"
#include "decoder/runtime/decoder.h"

namespace vaestream::bench {

struct Options {
  std::string model_name;
  Extent frame;
  int sessions = 1;
  // Each timing lasts about this long, after a warm-up as long: a GPU needs seconds to settle at
  // its power limit.
  double seconds = 3;
  int latents = 0;               // If set, times this many instead.
  double frames_per_second = 0;  // For RunRealtime.
  int clip_latents = 0;          // For RunClips.
};

// Measures seeded latents in rgb8, on the device and then through a server on loopback.
absl::StatusOr<Report> Run(Decoder& decoder, const Options& options);

// Measures whole clips, one after another, from the first latent to the end of the flush.
absl::StatusOr<ClipReport> RunClips(Decoder& decoder, const Options& options);

// Paces `sessions` real-time sessions for `seconds` through a server on loopback, with an offline
// session flat out beside them. In mid-run it opens further ones until the server refuses.
absl::StatusOr<RealtimeReport> RunRealtime(Decoder& decoder, const Options& options);

}  // namespace vaestream::bench

#endif  // VAESTREAM_CLI_BENCH_BENCH_H_
