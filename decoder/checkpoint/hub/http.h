// Requests to the hub, and to wherever it redirects them.
#ifndef VAESTREAM_DECODER_CHECKPOINT_HUB_HTTP_H_
#define VAESTREAM_DECODER_CHECKPOINT_HUB_HTTP_H_

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "decoder/checkpoint/hub/settings.h"

namespace vaestream::hub {

struct Response {
  int code = 0;
  std::map<std::string, std::string, std::less<>> headers;  // By lower-case name.

  // Empty if there is none.
  std::string_view Header(std::string_view name) const;
  std::optional<int64_t> Number(std::string_view header) const;

  // What the code means to a user: UNAVAILABLE if another try may fare better.
  absl::Status Status() const;
};

// Takes each piece of a successful response's body.
using BodySink = std::function<absl::Status(const Response&, std::string_view piece)>;

// These take a `path` below the endpoint, escaped. They follow redirects, but never from https to
// http, and give the token only to the endpoint's own scheme, host and port. Any HTTP code is a
// Response; a transfer that fails is UNAVAILABLE if another try may fare better.

// Stops at a redirect that describes the file, as those to the hub's storage do.
absl::StatusOr<Response> Head(const Settings& settings, const std::string& path);

// Asks for the bytes from `offset` on. A code of 200 means that the body starts at 0 all the same.
absl::StatusOr<Response> Get(const Settings& settings, const std::string& path, int64_t offset,
                             const BodySink& sink);

// Percent-encodes all but letters, digits, "-._~" and the characters in `keep`.
std::string Escape(std::string_view text, std::string_view keep = "");

// Calls `attempt` again, a few times and after growing pauses, while it is UNAVAILABLE. If the
// error is that of a response with Retry-After, it pauses as asked, for up to ten minutes in all.
absl::Status Retry(absl::FunctionRef<absl::Status()> attempt);

}  // namespace vaestream::hub

#endif  // VAESTREAM_DECODER_CHECKPOINT_HUB_HTTP_H_
