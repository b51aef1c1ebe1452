// The load behind `vaestream bench --realtime`.
#ifndef VAESTREAM_CLI_BENCH_REALTIME_H_
#define VAESTREAM_CLI_BENCH_REALTIME_H_

#include <string>

#include "absl/status/status.h"
#include "cli/bench/latents.h"
#include "cli/bench/report.h"

namespace vaestream::bench {

// Loads the server at `address`, which has warmed up at this size, as `report` describes, and fills
// in the results. Each session has a connection of its own. Fails if one of the paced sessions is
// refused, or any stream breaks.
absl::Status MeasureRealtime(const std::string& address, const Latents& latents,
                             RealtimeReport& report);

}  // namespace vaestream::bench

#endif  // VAESTREAM_CLI_BENCH_REALTIME_H_
