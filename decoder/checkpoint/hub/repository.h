// A repository's files, through the cache that huggingface_hub keeps:
//
//   models--ORG--NAME/blobs/ETAG             a file's bytes
//   models--ORG--NAME/snapshots/COMMIT/PATH  a link to its blob
//   models--ORG--NAME/.no_exist/COMMIT/PATH  the commit has no such file
//   models--ORG--NAME/refs/REVISION          the commit that a branch or tag last named
//   .locks/models--ORG--NAME/ETAG.lock       flock()ed while the blob is written
#ifndef VAESTREAM_DECODER_CHECKPOINT_HUB_REPOSITORY_H_
#define VAESTREAM_DECODER_CHECKPOINT_HUB_REPOSITORY_H_

#include <filesystem>
#include <map>
#include <string>

#include "absl/status/statusor.h"
#include "decoder/checkpoint/hub/download.h"
#include "decoder/checkpoint/hub/reference.h"
#include "decoder/checkpoint/hub/settings.h"

namespace vaestream::hub {

// The hub's first answer fixes the commit, so that all files are of one. If that answer is a
// failure and the cache knows the revision, the cache alone is used. Not thread-safe, but threads
// and processes may share a cache.
class Repository {
 public:
  Repository(const Reference& reference, Settings settings);

  absl::StatusOr<bool> Has(const std::string& file);

  // The path of `file` in the cache, after downloading it if need be.
  absl::StatusOr<std::string> Fetch(const std::string& file);

  // Points the cache's ref at the commit. Call it once every file is fetched, so that an update
  // that fails leaves the earlier snapshot usable offline.
  void RememberRevision() const;

  // Not OK if only the cache is being used: the error to give for a file that it lacks.
  const absl::Status& offline() const { return offline_; }

 private:
  std::string Label(const std::string& file) const;
  std::string UrlPath(const std::string& file) const;
  std::string CachedCommit() const;
  void GoOffline(const absl::Status& cause);
  // Enters the hub's answer in `remote_`, unless that is "no such file".
  absl::Status Ask(const std::string& file);
  absl::Status Store(const RemoteFile& remote, const std::filesystem::path& link) const;

  const Reference reference_;
  const Settings settings_;
  const std::filesystem::path folder_;
  std::string commit_;  // Empty until it is known.
  absl::Status offline_;
  std::map<std::string, RemoteFile> remote_;
};

}  // namespace vaestream::hub

#endif  // VAESTREAM_DECODER_CHECKPOINT_HUB_REPOSITORY_H_
