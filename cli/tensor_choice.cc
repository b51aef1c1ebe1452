#include "cli/tensor_choice.h"

#include <fnmatch.h>

#include <algorithm>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "cli/axis_order.h"

namespace vaestream::cli {
namespace {

// How much an array looks like latents, which sets them apart from masks, pictures and embeddings.
enum class Likeness : uint8_t { kNone, kManyAxes, kTokens, kMoments, kImage, kStackOfClips, kClip };

std::string List(const NamedArrays& arrays) {
  constexpr size_t kLongest = 8;  // A checkpoint given by mistake has hundreds.
  std::vector<std::string> items;
  for (const auto& [name, array] : arrays) {
    if (items.size() == kLongest) {
      items.push_back(absl::StrCat("and ", arrays.size() - kLongest, " more"));
      break;
    }
    items.push_back(DescribeArray(name, array));
  }
  return items.empty() ? "no tensors" : absl::StrJoin(items, ", ");
}

Likeness LikenessFor(const ModelShape& model, const Array& array, bool expects_moments) {
  using enum Likeness;
  const size_t rank = array.shape.size();
  if (!array.dtype || rank < 2) return kNone;
  if (!OrdersWith(model.channels, array.shape).empty()) {
    return rank == 3 ? kImage : rank > 5 ? kStackOfClips : kClip;
  }
  if (rank > 3 && !OrdersWith(2 * model.channels, array.shape).empty()) {
    return expects_moments ? kClip : kMoments;
  }
  if (rank > 3) return kManyAxes;
  return array.shape.back() == model.token_values() ? kTokens : kNone;
}

}  // namespace

bool HoldsWeights(const NamedArrays& arrays) {
  return std::ranges::any_of(arrays,
                             [](const auto& named) { return named.first.ends_with(".weight"); });
}

bool HasStatistics(const NamedArrays& arrays) {
  return arrays.contains("latents_mean") && arrays.contains("latents_std");
}

std::string DescribeArray(std::string_view name, const Array& array) {
  const std::string type = array.dtype ? std::string(Name(*array.dtype)) : Quoted(array.type_name);
  const std::string what = absl::StrCat(ShapeText(array.shape), " of ", type);
  return name.empty() ? what : absl::StrCat(Quoted(name), " (", what, ")");
}

absl::StatusOr<std::string> ChooseTensor(const NamedArrays& arrays,
                                         const LatentSelection& selection,
                                         std::span<const ModelShape> models) {
  NamedArrays allowed = arrays;
  if (const std::optional<std::string>& key = selection.key) {
    if (arrays.contains(*key)) return *key;
    std::erase_if(allowed, [&](const auto& named) {
      return fnmatch(key->c_str(), named.first.c_str(), 0) != 0;
    });
    if (allowed.empty()) {
      return absl::InvalidArgumentError(
          absl::StrCat("--key ", Quoted(*key), " names no tensor; the file has ", List(arrays)));
    }
  } else if (HoldsWeights(arrays)) {
    return absl::InvalidArgumentError(
        "these are a model's weights, which go after --model; if latents are among them, name "
        "those with --key");
  }
  if (allowed.size() == 1) return allowed.begin()->first;

  const bool expects_moments = selection.moments || HasStatistics(arrays);
  const auto likeness = [&](const Array& array) {
    Likeness most = Likeness::kNone;
    for (const ModelShape& model : models) {
      most = std::max(most, LikenessFor(model, array, expects_moments));
    }
    return most;
  };
  Likeness best = Likeness::kManyAxes;
  for (const auto& [name, array] : allowed) best = std::max(best, likeness(array));
  NamedArrays clips = allowed;
  std::erase_if(clips, [&](const auto& named) { return likeness(named.second) < best; });
  if (clips.size() == 1) return clips.begin()->first;
  if (clips.empty()) {
    return absl::InvalidArgumentError(
        absl::StrCat("no tensor has the type and shape of latents; the file has ", List(allowed)));
  }
  return absl::InvalidArgumentError(absl::StrCat(
      clips.size(), " tensors could be the latents: ", List(clips), "; choose one with --key"));
}

}  // namespace vaestream::cli
