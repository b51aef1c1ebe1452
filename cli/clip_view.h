// An array seen as a batch of clips, whatever the order of its values.
#ifndef VAESTREAM_CLI_CLIP_VIEW_H_
#define VAESTREAM_CLI_CLIP_VIEW_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "formats/array.h"

namespace vaestream::cli {

// The array must be of floats, and not empty. Its bytes must outlive the view.
class ClipView {
 public:
  // `layout` has a letter of axis_order.h for each axis.
  static ClipView Dense(const Array& array, std::string_view layout);

  // A transformer's tokens, [..., tokens, channels * side * side], for latents of `height` by
  // `width` cells. The tokens run along the rows, one latent after another. Each holds a channel's
  // square of cells before the next channel's.
  static ClipView Packed(const Array& array, int64_t side, int64_t height, int64_t width);

  // Counted over all the batch axes, the last fastest.
  int64_t items() const;
  int64_t latents() const { return time_.extent; }
  int64_t channels() const { return channel_.extent; }
  int64_t height() const { return row_.extent; }
  int64_t width() const { return column_.extent; }

  // The type that Read gives: the array's, except that fp64, which the protocol lacks, becomes
  // fp32.
  DType dtype() const { return array_.dtype == DType::kFp64 ? DType::kFp32 : *array_.dtype; }

  // Each narrows the view to `count` from `first` on.
  void KeepLatents(int64_t first, int64_t count) { Narrow(time_, first, count); }
  void KeepChannels(int64_t first, int64_t count) { Narrow(channel_, first, count); }

  // `count` latents of an item from `first` on, as row-major [count, channels, height, width].
  std::string Read(int64_t item, int64_t first, int64_t count) const;

 private:
  // Strides are in bytes. An axis that the array lacks has an extent of 1.
  struct Axis {
    int64_t Offset(int64_t index) const { return index / group * stride + index % group * inner; }

    int64_t extent = 1;
    int64_t stride = 0;  // From one group to the next.
    int64_t group = 1;   // How many indices share a token.
    int64_t inner = 0;   // The stride within a group.
  };

  explicit ClipView(Array array) : array_(std::move(array)) {}

  Axis AxisAt(size_t index) const;
  void Narrow(Axis& axis, int64_t first, int64_t count);

  Array array_;
  int64_t start_ = 0;
  std::vector<Axis> batch_;
  Axis time_, channel_, row_, column_;
};

}  // namespace vaestream::cli

#endif  // VAESTREAM_CLI_CLIP_VIEW_H_
