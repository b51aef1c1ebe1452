#ifndef VAESTREAM_DECODER_CHECKPOINT_HUB_REFERENCE_H_
#define VAESTREAM_DECODER_CHECKPOINT_HUB_REFERENCE_H_

#include <optional>
#include <string>
#include <string_view>

namespace vaestream::hub {

// A model repository at some revision, and a place in it.
struct Reference {
  std::string repository;         // "org/name".
  std::string revision = "main";  // A branch, a tag or a commit.
  std::string path;               // A file or a folder; empty for the top.

  // From [hf:]ORG/NAME[@REVISION][:PATH].
  static std::optional<Reference> Parse(std::string_view text);
};

// Whether `path` stays below the folder that it is appended to, and is fit to print.
bool IsPlainPath(std::string_view path);

// Whether `text` is not empty, and has only letters, digits, '-', '_' and inner single dots.
bool IsPlainName(std::string_view text);

// Whether `text` is that many lower-case hexadecimal digits.
bool IsHex(std::string_view text, size_t digits);

}  // namespace vaestream::hub

#endif  // VAESTREAM_DECODER_CHECKPOINT_HUB_REFERENCE_H_
