#include "cli/clip_view.h"

#include <ranges>

#include "absl/log/check.h"

namespace vaestream::cli {

ClipView ClipView::Dense(const Array& array, std::string_view layout) {
  ClipView view(array);
  for (size_t i = 0; i < layout.size(); ++i) {
    const Axis axis = view.AxisAt(i);
    if (layout[i] == 'b') view.batch_.push_back(axis);
    if (layout[i] == 't') view.time_ = axis;
    if (layout[i] == 'c') view.channel_ = axis;
    if (layout[i] == 'h') view.row_ = axis;
    if (layout[i] == 'w') view.column_ = axis;
  }
  return view;
}

ClipView ClipView::Packed(const Array& array, int64_t side, int64_t height, int64_t width) {
  ClipView view(array);
  const size_t rank = array.shape.size();
  for (size_t i = 0; i + 2 < rank; ++i) view.batch_.push_back(view.AxisAt(i));
  const Axis token = view.AxisAt(rank - 2), value = view.AxisAt(rank - 1);
  const int64_t in_row = width / side, in_latent = in_row * (height / side);
  view.time_ = {token.extent / in_latent, token.stride * in_latent};
  view.channel_ = {value.extent / (side * side), value.stride * side * side};
  view.row_ = {height, token.stride * in_row, side, value.stride * side};
  view.column_ = {width, token.stride, side, value.stride};
  return view;
}

ClipView::Axis ClipView::AxisAt(size_t index) const {
  Axis axis = {array_.shape[index], static_cast<int64_t>(ByteSize(*array_.dtype))};
  for (size_t i = 0; i < array_.shape.size(); ++i) {
    if (array_.column_major ? i < index : i > index) axis.stride *= array_.shape[i];
  }
  return axis;
}

int64_t ClipView::items() const {
  int64_t items = 1;
  for (const Axis& axis : batch_) items *= axis.extent;
  return items;
}

void ClipView::Narrow(Axis& axis, int64_t first, int64_t count) {
  CHECK(first >= 0 && count > 0 && count <= axis.extent - first);
  start_ += axis.Offset(first);
  axis.extent = count;
}

std::string ClipView::Read(int64_t item, int64_t first, int64_t count) const {
  CHECK(item >= 0 && item < items() && first >= 0 && count >= 0 && first + count <= latents());
  int64_t clip = start_;
  for (const Axis& axis : std::views::reverse(batch_)) {
    clip += axis.Offset(item % axis.extent);
    item /= axis.extent;
  }
  const auto size = static_cast<int64_t>(ByteSize(*array_.dtype));
  // How many values lie together in the array.
  const int64_t run = column_.group == 1 && column_.stride == size ? width() : 1;
  std::string bytes;
  bytes.reserve(count * channels() * height() * width() * size);
  for (int64_t t = first; t < first + count; ++t) {
    for (int64_t c = 0; c < channels(); ++c) {
      for (int64_t y = 0; y < height(); ++y) {
        const int64_t start = clip + time_.Offset(t) + channel_.Offset(c) + row_.Offset(y);
        for (int64_t x = 0; x < width(); x += run) {
          bytes += array_.data.substr(start + column_.Offset(x), run * size);
        }
      }
    }
  }
  if (array_.dtype != DType::kFp64) return bytes;
  const std::vector<float> values = Array{.dtype = DType::kFp64, .data = bytes}.Floats();
  bytes.resize(values.size() * sizeof(float));
  FromFloats(values, DType::kFp32, bytes.data());
  return bytes;
}

}  // namespace vaestream::cli
