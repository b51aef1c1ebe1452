#include "formats/zip_archive.h"

#include "absl/cleanup/cleanup.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "formats/array.h"

namespace vaestream {
namespace {

absl::Status BadEntry(const std::string& name, std::string_view cause) {
  return absl::InvalidArgumentError(
      absl::StrCat("the zip entry ", Quoted(name), " cannot be read: ", cause));
}

}  // namespace

absl::StatusOr<ZipArchive> ZipArchive::Open(std::string_view file) {
  zip_error_t error;
  zip_error_init(&error);
  const absl::Cleanup finish = [&] { zip_error_fini(&error); };
  zip_source_t* source = zip_source_buffer_create(file.data(), file.size(), 0, &error);
  if (source != nullptr) {
    if (zip_t* zip = zip_open_from_source(source, ZIP_RDONLY, &error)) return ZipArchive(zip);
    zip_source_free(source);
  }
  return absl::InvalidArgumentError(
      absl::StrCat("the zip file is truncated or corrupt: ", zip_error_strerror(&error)));
}

std::vector<std::string> ZipArchive::Names() const {
  std::vector<std::string> names;
  for (int64_t i = 0; i < zip_get_num_entries(zip_.get(), 0); ++i) {
    if (const char* name = zip_get_name(zip_.get(), i, 0)) names.emplace_back(name);
  }
  return names;
}

bool ZipArchive::Has(const std::string& name) const { return Stat(name).ok(); }

absl::StatusOr<SharedBytes> ZipArchive::Read(const std::string& name, UnpackBudget& budget) const {
  ASSIGN_OR_RETURN(const zip_stat_t facts, Stat(name));
  RETURN_IF_ERROR(budget.Spend(facts.size));
  // Other methods' decoders allocate whatever their headers ask for.
  if (facts.comp_method != ZIP_CM_STORE && facts.comp_method != ZIP_CM_DEFLATE) {
    return BadEntry(name, "it is neither stored nor deflated");
  }
  const std::unique_ptr<zip_file_t, decltype(&zip_fclose)> entry(
      zip_fopen_index(zip_.get(), facts.index, 0), zip_fclose);
  if (entry == nullptr) return BadEntry(name, zip_strerror(zip_.get()));
  const std::shared_ptr<char[]> bytes(new char[facts.size]);
  // libzip compares the CRC on reading past the end. torch.save can be told to leave it zero.
  char surplus = 0;
  if (zip_fread(entry.get(), bytes.get(), facts.size) != facts.size ||
      (facts.crc != 0 && zip_fread(entry.get(), &surplus, 1) != 0)) {
    const bool said = zip_error_code_zip(zip_file_get_error(entry.get())) != ZIP_ER_OK;
    return BadEntry(name, absl::StrCat(said ? zip_file_strerror(entry.get()) : "wrong size",
                                       "; the file is corrupt"));
  }
  return SharedBytes{{bytes.get(), facts.size}, bytes};
}

absl::StatusOr<zip_stat_t> ZipArchive::Stat(const std::string& name) const {
  zip_stat_t facts;
  if (zip_stat(zip_.get(), name.c_str(), 0, &facts) != 0) return BadEntry(name, "it is missing");
  return facts;
}

}  // namespace vaestream
