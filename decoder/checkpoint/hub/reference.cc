#include "decoder/checkpoint/hub/reference.h"

#include <algorithm>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace vaestream::hub {

std::optional<Reference> Reference::Parse(std::string_view text) {
  absl::ConsumePrefix(&text, "hf:");
  Reference reference;
  // Git allows no colon in a revision, but does allow slashes.
  for (const auto& [mark, part] : {std::pair(':', &reference.path), {'@', &reference.revision}}) {
    const size_t at = text.find(mark);
    if (at == std::string_view::npos) continue;
    *part = absl::StripSuffix(text.substr(at + 1), "/");
    if (!IsPlainPath(*part)) return std::nullopt;
    text = text.substr(0, at);
  }
  const std::vector<std::string_view> names = absl::StrSplit(text, '/');
  // The cache writes the slash as "--".
  if (names.size() != 2 || !std::ranges::all_of(names, IsPlainName) ||
      absl::StrContains(text, "--")) {
    return std::nullopt;
  }
  reference.repository = text;
  return reference;
}

bool IsPlainPath(std::string_view path) {
  for (const std::string_view part : absl::StrSplit(path, '/')) {
    if (part.empty() || part == "." || part == "..") return false;
  }
  return std::ranges::none_of(path, absl::ascii_iscntrl);
}

bool IsPlainName(std::string_view text) {
  const auto plain = [](char c) { return absl::ascii_isalnum(c) || absl::StrContains("-_.", c); };
  return !text.empty() && std::ranges::all_of(text, plain) && !text.starts_with('.') &&
         !text.ends_with('.') && !absl::StrContains(text, "..");
}

bool IsHex(std::string_view text, size_t digits) {
  return text.size() == digits && text.find_first_not_of("0123456789abcdef") == text.npos;
}

}  // namespace vaestream::hub
