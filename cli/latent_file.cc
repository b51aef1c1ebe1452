#include "cli/latent_file.h"

#include <algorithm>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_format.h"
#include "decoder/families/registry.h"

namespace vaestream::cli {
namespace {

ModelShape ShapeOf(const Variant& variant) {
  return {variant.channels,     variant.spatial_stride,     variant.name,
          variant.packing.side, variant.packing.whole_clip, variant.comfyui_normalizes};
}

// The model that will decode, and then the published ones up to its own family. A later family is
// left out, so that adding one never changes how a file is read for an earlier one.
std::vector<ModelShape> Candidates(std::optional<ModelShape> model) {
  std::vector<ModelShape> models;
  for (const Family* family : Families()) {
    for (const Variant& variant : family->variants) models.push_back(ShapeOf(variant));
    if (!model) continue;
    const auto own = std::ranges::find(family->variants, model->architecture, &Variant::name);
    if (own == family->variants.end()) continue;
    ModelShape shape = ShapeOf(*own);
    shape.channels = model->channels;
    shape.spatial_stride = model->spatial_stride;
    model = shape;
    break;
  }
  if (model) models.insert(models.begin(), *model);
  return models;
}

absl::StatusOr<Reading> Settle(std::string_view bytes, const LatentSelection& selection,
                               std::optional<ModelShape> model) {
  ASSIGN_OR_RETURN(const ArrayFile parsed, ParseArrayFile(bytes));
  ASSIGN_OR_RETURN(Reading reading, SettleReading(parsed, selection, Candidates(model)));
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
