// Shows a comparison to a person.
#ifndef VAESTREAM_CLI_VERIFY_REPORT_H_
#define VAESTREAM_CLI_VERIFY_REPORT_H_

#include <filesystem>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "decoder/verify/comparison.h"

namespace vaestream::cli {

// `latents` says where they came from.
std::string ReportOf(const Comparison& comparison, std::string_view precision,
                     std::string_view latents);

// A PNG of the worst frame three times: in plain fp32, as tested, and their difference, which is
// amplified about mid-grey.
absl::Status WriteSideBySide(const Comparison& comparison, const std::filesystem::path& path);

}  // namespace vaestream::cli

#endif  // VAESTREAM_CLI_VERIFY_REPORT_H_
