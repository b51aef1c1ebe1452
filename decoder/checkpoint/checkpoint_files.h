// Which files of a folder or a repository are the VAE's.
#ifndef VAESTREAM_DECODER_CHECKPOINT_CHECKPOINT_FILES_H_
#define VAESTREAM_DECODER_CHECKPOINT_CHECKPOINT_FILES_H_

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "decoder/checkpoint/checkpoint.h"

namespace vaestream {

// What the families know of their files.
struct SearchHints {
  std::vector<std::string_view> classes;       // A config.json of any other is refused.
  std::vector<std::string_view> single_files;  // Paths at which publishers keep a VAE.
  NameFilter may_use;                          // A shard with no such tensor is not fetched.
  std::string other_sources;                   // Ends the list of what a user can give.
};

// A checkpoint with its config.json read and `origin.weights` on this machine, but no tensors yet.
// `source` is a file of weights, a folder with a VAE in it, or a Hugging Face repository, written
// ORG/NAME[@REVISION][:PATH], whose VAE is first fetched to the cache. docs/models.md has the
// rules.
absl::StatusOr<Checkpoint> FindCheckpoint(const std::string& source, const SearchHints& hints);

}  // namespace vaestream

#endif  // VAESTREAM_DECODER_CHECKPOINT_CHECKPOINT_FILES_H_
