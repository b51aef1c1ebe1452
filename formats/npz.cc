#include "formats/npz.h"

#include <string>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "formats/npy.h"
#include "formats/unpack_budget.h"
#include "formats/zip_archive.h"

namespace vaestream {

bool LooksLikeNpz(std::string_view file) {
  if (!LooksLikeZip(file)) return false;
  const absl::StatusOr<ZipArchive> zip = ZipArchive::Open(file);
  const std::vector<std::string> names = zip.ok() ? zip->Names() : std::vector<std::string>();
  return !names.empty() && names.front().ends_with(".npy");
}

absl::StatusOr<NamedArrays> ParseNpz(std::string_view file, const NameFilter& wanted) {
  ASSIGN_OR_RETURN(const ZipArchive zip, ZipArchive::Open(file));
  UnpackBudget budget(file.size());
  NamedArrays arrays;
  for (const std::string& entry : zip.Names()) {
    std::string_view name = entry;
    if (!absl::ConsumeSuffix(&name, ".npy") || (wanted && !wanted(name))) continue;
    ASSIGN_OR_RETURN(const SharedBytes bytes, zip.Read(entry, budget));
    ASSIGN_OR_RETURN(Array array, ParseNpy(bytes.view),
                     _.SetPrepend() << "array " << Quoted(name) << ": ");
    if (array.copy == nullptr) array.copy = bytes.copy;
    if (arrays.emplace(name, std::move(array)).second) continue;
    return absl::InvalidArgumentError(absl::StrCat("two arrays are named ", Quoted(name)));
  }
  return arrays;
}

}  // namespace vaestream
