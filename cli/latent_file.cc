#include "cli/latent_file.h"

#include <algorithm>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_format.h"
#include "decoder/families/registry.h"

namespace vaestream::cli {
namespace {

absl::StatusOr<Reading> Settle(std::string_view bytes, const LatentSelection& selection,
                               std::optional<ModelShape> model) {
  std::vector<ModelShape> models;
  if (model) models.push_back(*model);
  for (const Variant* variant : Variants()) {
    models.push_back({variant->channels, variant->spatial_stride});
  }
  ASSIGN_OR_RETURN(const ArrayFile parsed, ParseArrayFile(bytes));
  ASSIGN_OR_RETURN(Reading reading, SettleReading(parsed, selection, models));
  const int64_t items = reading.view.items();
  if (const int64_t item = selection.item.value_or(items > 1 ? -1 : 0); item < 0 || item >= items) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "read as %s, the shape %s is a batch of %d; choose a clip with --item, from 0 to %d, or "
        "decode them all with --all-items",
        reading.layout, ShapeText(reading.shape), items, items - 1));
  }
  return reading;
}

}  // namespace

absl::StatusOr<LatentFile> LatentFile::Open(const std::string& path,
                                            const LatentSelection& selection,
                                            std::optional<ModelShape> model) {
  ASSIGN_OR_RETURN(MappedFile mapped, MappedFile::Open(path));
  const auto file = std::make_shared<const MappedFile>(std::move(mapped));
  const MappedFile::Access access(*file);
  absl::StatusOr<Reading> reading = Settle(file->bytes(), selection, model);
  RETURN_IF_ERROR(file->CheckUnchanged());
  RETURN_IF_ERROR(reading.status()).SetPrepend() << path << ": ";
  return LatentFile(file, *std::move(reading), selection.item.value_or(0));
}

void LatentFile::KeepFirst(int64_t count) {
  reading_.view.KeepLatents(0, std::min(count, latents()));
}

std::string LatentFile::Read(int64_t first, int64_t count) const {
  const MappedFile::Access access(*file_);
  return reading_.view.Read(item_, first, count);
}

}  // namespace vaestream::cli
