#include "cli/latent_file.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/log/check.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "cli/axis_order.h"

namespace vaestream::cli {
namespace {

constexpr std::string_view kComfyKey = "latent_tensor";
constexpr std::string_view kComfyMarker = "latent_format_version_0";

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

// How much an array looks like a clip, which sets it apart from masks, images and text embeddings.
int Likeness(const Array& array) {
  if (!array.dtype) return 0;
  const bool video = array.shape.size() == 4 || array.shape.size() == 5;
  return (LikelyAxisOrders(array.shape).empty() ? 0 : 2) + (video ? 1 : 0);
}

absl::StatusOr<std::string> ChooseKey(const NamedArrays& arrays,
                                      const std::optional<std::string>& key) {
  if (key) {
    if (arrays.contains(*key)) return *key;
    return absl::InvalidArgumentError(
        absl::StrCat("--key ", Quoted(*key), " names no tensor; the file has ", List(arrays)));
  }
  if (HoldsWeights(arrays)) {
    return absl::InvalidArgumentError(
        "these are a model's weights, which go after --model; if latents are among them, name "
        "those with --key");
  }
  if (arrays.size() == 1) return arrays.begin()->first;
  int best = 1;
  for (const auto& [name, array] : arrays) best = std::max(best, Likeness(array));
  NamedArrays clips = arrays;
  std::erase_if(clips, [&](const auto& named) { return Likeness(named.second) < best; });
  if (clips.size() == 1) return clips.begin()->first;
  if (clips.empty()) {
    return absl::InvalidArgumentError(
        absl::StrCat("no tensor is floats with 4 or 5 axes; the file has ", List(arrays)));
  }
  return absl::InvalidArgumentError(absl::StrCat(
      clips.size(), " tensors could be the latents: ", List(clips), "; choose one with --key"));
}

absl::StatusOr<std::string> ChooseLayout(std::span<const int64_t> shape,
                                         const std::optional<std::string>& layout) {
  if (layout) return FitAxisOrder(*layout, shape);
  if (const auto likely = LikelyAxisOrders(shape); !likely.empty()) return likely.front();
  // The server will say which channels its model takes.
  if (shape.size() == 4 || shape.size() == 5) return UsualAxisOrders(shape.size()).front();
  return absl::InvalidArgumentError(absl::StrFormat(
      "the shape %s has rank %d; latents have 5 axes, or 4 without the batch%s", ShapeText(shape),
      shape.size(),
      shape.size() == 3 ? "; if these are a transformer's packed tokens, unpack them first" : ""));
}

}  // namespace

bool HoldsWeights(const NamedArrays& arrays) {
  return std::ranges::any_of(arrays,
                             [](const auto& named) { return named.first.ends_with(".weight"); });
}

std::string DescribeArray(std::string_view name, const Array& array) {
  const std::string type = array.dtype ? std::string(Name(*array.dtype)) : Quoted(array.type_name);
  const std::string what = absl::StrCat(ShapeText(array.shape), " of ", type);
  return name.empty() ? what : absl::StrCat(Quoted(name), " (", what, ")");
}

absl::StatusOr<LatentFile> LatentFile::Open(const std::string& path,
                                            const LatentSelection& selection) {
  ASSIGN_OR_RETURN(MappedFile mapped, MappedFile::Open(path));
  LatentFile file(std::move(mapped));
  const MappedFile::Access access(*file.file_);
  const absl::Status selected = file.Select(selection);
  RETURN_IF_ERROR(file.CheckUnchanged());
  RETURN_IF_ERROR(selected).SetPrepend() << path << ": ";
  return file;
}

absl::Status LatentFile::Select(const LatentSelection& selection) {
  ASSIGN_OR_RETURN(const ArrayFile parsed, ParseArrayFile(file_->bytes()));
  ASSIGN_OR_RETURN(key_, ChooseKey(parsed.arrays, selection.key));
  array_ = parsed.arrays.at(key_);
  if (key_ == kComfyKey) {
    origin_ = parsed.arrays.contains(kComfyMarker) ? Origin::kComfyUi : Origin::kUnmarkedComfyUi;
  }
  if (!array_.dtype) {
    return absl::InvalidArgumentError(absl::StrCat("the type ", Quoted(array_.type_name),
                                                   " is not a float; save the latents as float32"));
  }
  ASSIGN_OR_RETURN(layout_, ChooseLayout(array_.shape, selection.layout));
  const std::string shape = ShapeText(array_.shape);
  if (array_.data.empty()) {
    return absl::InvalidArgumentError(absl::StrCat("the shape ", shape, " has an empty axis"));
  }
  const int64_t batch = items();
  item_ = selection.item.value_or(0);
  if ((batch > 1 && !selection.item) || item_ < 0 || item_ >= batch) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "read as %s, the shape %s is a batch of %d; choose a clip with --item, from 0 to %d, or "
        "decode them all with --all-items",
        layout_, shape, batch, batch - 1));
  }
  return absl::OkStatus();
}

void LatentFile::SelectItem(int64_t item) {
  CHECK(item >= 0 && item < items());
  item_ = item;
}

LatentFile::Axis LatentFile::AxisOf(char letter) const {
  const size_t at = layout_.find(letter);
  if (at == std::string::npos) return {};
  Axis axis = {array_.shape[at], static_cast<int64_t>(ByteSize(*array_.dtype))};
  for (size_t i = 0; i < layout_.size(); ++i) {
    if (array_.column_major ? i < at : i > at) axis.stride *= array_.shape[i];
  }
  return axis;
}

std::optional<std::string> LatentFile::OtherLayoutWith(int64_t channels) const {
  for (const std::string& other : UsualAxisOrders(layout_.size())) {
    if (other != layout_ && array_.shape[other.find('c')] == channels) return other;
  }
  return std::nullopt;
}

std::string LatentFile::Read(int64_t first, int64_t count) const {
  CHECK(first >= 0 && count >= 0 && first + count <= latents());
  const MappedFile::Access access(*file_);
  const auto size = static_cast<int64_t>(ByteSize(*array_.dtype));
  const Axis time = AxisOf('t'), channel = AxisOf('c'), row = AxisOf('h'), column = AxisOf('w');
  const std::string_view clip = array_.data.substr(item_ * AxisOf('b').stride);
  // How many values lie together in the file.
  const int64_t run = column.stride == size ? column.extent : 1;
  std::string bytes;
  bytes.reserve(count * channel.extent * row.extent * column.extent * size);
  for (int64_t t = first; t < first + count; ++t) {
    for (int64_t c = 0; c < channel.extent; ++c) {
      for (int64_t y = 0; y < row.extent; ++y) {
        const int64_t start = t * time.stride + c * channel.stride + y * row.stride;
        for (int64_t x = 0; x < column.extent; x += run) {
          bytes += clip.substr(start + x * column.stride, run * size);
        }
      }
    }
  }
  if (array_.dtype != DType::kFp64) return bytes;
  std::vector<float> values(bytes.size() / size);
  ToFloats(DType::kFp64, bytes.data(), values);
  bytes.resize(values.size() * sizeof(float));
  FromFloats(values, DType::kFp32, bytes.data());
  return bytes;
}

}  // namespace vaestream::cli
