#include "decoder/families/load_model.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "absl/log/check.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "decoder/checkpoint/checkpoint_files.h"
#include "decoder/families/registry.h"

namespace vaestream {
namespace {

SearchHints GatherHints() {
  SearchHints hints = {.other_sources = ListSyntheticSources()};
  for (const Family* family : Families()) {
    std::ranges::copy(family->diffusers_classes, std::back_inserter(hints.classes));
  }
  for (const Variant* variant : Variants()) {
    std::ranges::copy(variant->files, std::back_inserter(hints.single_files));
  }
  hints.may_use = [](std::string_view tensor) {
    return std::ranges::any_of(Families(), [&](const Family* one) { return one->may_use(tensor); });
  };
  return hints;
}

// TAEHV and its kin are a numbered list of blocks, each of which is a numbered list of
// convolutions.
bool IsTinyAutoencoder(const NamedArrays& arrays) {
  return std::ranges::any_of(arrays, [](const auto& named) {
    return named.first.ends_with("decoder.3.conv.0.weight") ||
           named.first.ends_with("decoder.layers.2.conv.0.weight");
  });
}

absl::StatusOr<const Family*> FindClaimant(const NamedArrays& arrays, const Config& config) {
  std::vector<std::string_view> names;
  std::vector<std::string_view> tensors;
  for (const Family* family : Families()) {
    if (family->claims(arrays, config)) return family;
    names.push_back(family->name);
    tensors.push_back(family->typical_tensors);
  }
  if (IsTinyAutoencoder(arrays)) {
    return absl::InvalidArgumentError(
        absl::StrCat("this is a tiny autoencoder for previews, such as TAEHV or LightTAE, which is "
                     "not supported; "
                     "give the full VAE, such as ",
                     Variants().front()->files.front()));
  }
  return absl::InvalidArgumentError(
      absl::StrCat("this is not a ", absl::StrJoin(names, " or "), " VAE: it has no tensor like ",
                   absl::StrJoin(tensors, " or "), "; give the VAE's file, such as ",
                   Variants().front()->files.front(), ", and not the diffusion model or latents"));
}

}  // namespace

absl::StatusOr<Checkpoint> ReadCheckpoint(const std::string& source) {
  const SearchHints hints = GatherHints();
  ASSIGN_OR_RETURN(Checkpoint checkpoint, FindCheckpoint(source, hints));
  const std::string& path = checkpoint.origin.weights.front();
  ASSIGN_OR_RETURN(TensorFiles files, TensorFiles::Open(checkpoint.origin.weights, hints.may_use));
  ASSIGN_OR_RETURN(const Family* family, FindClaimant(files.arrays(), checkpoint.config),
                   _.SetPrepend() << path << ": ");
  ASSIGN_OR_RETURN(const Renames renames, family->rename(files.arrays(), checkpoint.origin),
                   _.SetPrepend() << path << ": ");
  RETURN_IF_ERROR(files.MoveTo(checkpoint, renames));
  checkpoint.family = family->name;
  RETURN_IF_ERROR(family->complete(checkpoint));
  return checkpoint;
}

absl::StatusOr<Model> BuildModel(Checkpoint checkpoint) {
  const auto family = std::ranges::find(Families(), checkpoint.family, &Family::name);
  CHECK(family != Families().end()) << "no family is registered as " << checkpoint.family;
  std::string digest = Digest(checkpoint);
  GraphBuilder builder(checkpoint);
  const std::string_view variant = (*family)->build(builder, checkpoint);
  ASSIGN_OR_RETURN(Model model, std::move(builder).Finish());
  model.info.architecture = variant;
  model.info.digest = std::move(digest);
  return model;
}

absl::StatusOr<Model> LoadModel(const std::string& source) {
  if (std::string_view name = source; absl::ConsumePrefix(&name, kSyntheticPrefix)) {
    if (const Variant* variant = VariantNamed(name))
      return BuildModel(variant->seeded(Fill::kSeeded));
  }
  ASSIGN_OR_RETURN(Checkpoint checkpoint, ReadCheckpoint(source));
  const CheckpointOrigin origin = checkpoint.origin;
  std::string description = checkpoint.DescribeOrigin();
  absl::StatusOr<Model> model = BuildModel(std::move(checkpoint));
  RETURN_IF_ERROR(origin.Respell(model.status())).SetPrepend() << source << ": ";
  model->info.origin = std::move(description);
  return model;
}

}  // namespace vaestream
