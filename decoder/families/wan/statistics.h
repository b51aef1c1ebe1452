#ifndef VAESTREAM_DECODER_FAMILIES_WAN_STATISTICS_H_
#define VAESTREAM_DECODER_FAMILIES_WAN_STATISTICS_H_

#include "absl/status/statusor.h"
#include "decoder/checkpoint/checkpoint.h"

namespace vaestream::wan {

// As published with Wan 2.1, and with Wan 2.2 TI2V-5B.
LatentStatistics Wan21Statistics();
LatentStatistics Wan22Statistics();

// Those of config.json, or else the published ones for the checkpoint's number of channels.
absl::StatusOr<LatentStatistics> ReadStatistics(const Checkpoint& checkpoint);

}  // namespace vaestream::wan

#endif  // VAESTREAM_DECODER_FAMILIES_WAN_STATISTICS_H_
