#ifndef VAESTREAM_FORMATS_ZIP_ARCHIVE_H_
#define VAESTREAM_FORMATS_ZIP_ARCHIVE_H_

#include <zip.h>

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace vaestream {

// Bytes, and their owner if they do not lie in the file that is being parsed.
struct SharedBytes {
  std::string_view view;
  std::shared_ptr<const char[]> copy;
};

// A zip file in memory. Every error is an INVALID_ARGUMENT. Not thread-safe.
class ZipArchive {
 public:
  // `file` must outlive the archive.
  static absl::StatusOr<ZipArchive> Open(std::string_view file);

  // "" for an archive with no entries.
  std::string_view FirstName() const;

  bool Has(const std::string& name) const;

  // The size that the entry claims to unpack to. Vet it before calling Read, which allocates it.
  absl::StatusOr<uint64_t> Size(const std::string& name) const;

  // Checks the entry's CRC, if it has one.
  absl::StatusOr<SharedBytes> Read(const std::string& name) const;

 private:
  explicit ZipArchive(zip_t* zip) : zip_(zip, zip_discard) {}

  absl::StatusOr<zip_stat_t> Stat(const std::string& name) const;

  std::unique_ptr<zip_t, decltype(&zip_discard)> zip_;
};

}  // namespace vaestream

#endif  // VAESTREAM_FORMATS_ZIP_ARCHIVE_H_
