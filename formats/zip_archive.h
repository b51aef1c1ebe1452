#ifndef VAESTREAM_FORMATS_ZIP_ARCHIVE_H_
#define VAESTREAM_FORMATS_ZIP_ARCHIVE_H_

#include <zip.h>

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "formats/unpack_budget.h"

namespace vaestream {

// Bytes, and their owner if they do not lie in the file that is being parsed.
struct SharedBytes {
  std::string_view view;
  std::shared_ptr<const char[]> copy;
};

inline bool LooksLikeZip(std::string_view file) { return file.starts_with("PK\3\4"); }

// A zip file in memory. Every error is an INVALID_ARGUMENT. Not thread-safe.
class ZipArchive {
 public:
  // `file` must outlive the archive.
  static absl::StatusOr<ZipArchive> Open(std::string_view file);

  std::vector<std::string> Names() const;

  bool Has(const std::string& name) const;

  // Takes the size that the entry claims from `budget` first. Checks its CRC, if it has one.
  absl::StatusOr<SharedBytes> Read(const std::string& name, UnpackBudget& budget) const;

 private:
  explicit ZipArchive(zip_t* zip) : zip_(zip, zip_discard) {}

  absl::StatusOr<zip_stat_t> Stat(const std::string& name) const;

  std::unique_ptr<zip_t, decltype(&zip_discard)> zip_;
};

}  // namespace vaestream

#endif  // VAESTREAM_FORMATS_ZIP_ARCHIVE_H_
