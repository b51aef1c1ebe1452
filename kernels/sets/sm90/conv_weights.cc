#include "kernels/sets/sm90/conv_weights.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "absl/status/status_macros.h"
#include "kernels/forms/quantize.h"
#include "kernels/forms/winograd.h"
#include "kernels/sets/sm90/packing.h"

namespace vaestream::sm90 {
namespace {

// Where one row of the packed filter comes from.
struct Source {
  int filter;
  int time_tap;
  bool exists;
};

// A lane holds columns 8j + 2q + e, where q is its quarter. PixelOutput wants them to be channel
// 2j + e of frame q.
Source SourceOf(const ConvFusion& fusion, int variant, int time_tap, int column) {
  if (fusion.pixels) {
    const int channel = column / 8 * 2 + column % 2;
    time_tap -= column % 8 / 2;
    return {channel, time_tap,
            channel < 3 * fusion.pixels->patch * fusion.pixels->patch && time_tap >= 0 &&
                time_tap < fusion.conv.window.time_taps()};
  }
  const int channel = FilterOfColumn(column);
  return {variant % fusion.time_split * fusion.out_channels() + channel, time_tap,
          channel < fusion.out_channels()};
}

// Which of the kernel's taps along one axis gets the fusion's `tap`, for an output pixel's `phase`.
int FoldTap(const ConvFusion& fusion, int phase, int tap) {
  return fusion.upsample == 1 ? tap : FoldedTap(phase, tap);
}

// Adds the fusion's taps for one column to `step`, which is a [channel block, tap, ...] array.
void PackColumn(const ConvFusion& fusion, const FilterLayout& layout, int variant, int column,
                const float* from, float* step) {
  const int block = layout.channel_block();
  const int64_t tap_size = int64_t{layout.padded_filters} * block;
  const int swizzle = SwizzledVector(column, 0) * block / 4;
  for (int y = 0; y < fusion.conv.window.space_taps(); ++y) {
    for (int x = 0; x < fusion.conv.window.space_taps(); ++x) {
      const int tap =
          FoldTap(fusion, variant / 2, y) * layout.taps + FoldTap(fusion, variant % 2, x);
      float* row = step + tap * tap_size + int64_t{column} * block;
      for (int first = 0; first < fusion.conv.in_channels; first += block) {
        for (int c = 0; c < std::min(block, fusion.conv.in_channels - first); ++c) {
          row[c ^ swizzle] += *from++;
        }
        row += tap_size * layout.taps * layout.taps;
      }
    }
  }
}

// Appends the packed form of `filter`, in the type that the kernel reads.
void Pack(const ConvFusion& fusion, DType dtype, std::span<const float> filter,
          std::vector<std::byte>& bytes) {
  const FilterLayout layout = FilterLayout::Of(fusion);
  std::vector<float> step(layout.time_tap_size());
  bytes.reserve(step.size() * layout.variants * layout.time_taps * layout.channel_bytes);
  for (int i = 0; i < layout.variants * layout.time_taps; ++i) {
    const int variant = i / layout.time_taps;
    bytes.resize(bytes.size() + step.size() * layout.channel_bytes);
    std::byte* to = bytes.data() + bytes.size() - step.size() * layout.channel_bytes;
#pragma omp parallel for if (step.size() > 1 << 16)
    for (int column = 0; column < layout.padded_filters; ++column) {
      const Source source = SourceOf(fusion, variant, i % layout.time_taps, column);
      if (!source.exists) continue;
      const int64_t from =
          source.filter * fusion.conv.filter_size() +
          source.time_tap * (fusion.conv.filter_size() / fusion.conv.window.time_taps());
      PackColumn(fusion, layout, variant, column, &filter[from], step.data());
    }
    const size_t piece = step.size() / layout.padded_filters;
#pragma omp parallel for if (step.size() > 1 << 16)
    for (size_t first = 0; first < step.size(); first += piece) {
      const std::span<float> values(&step[first], piece);
      if (layout.channel_bytes == 1) {
        std::ranges::copy(values, reinterpret_cast<int8_t*>(to) + first);
      } else {
        FromFloats(values, dtype, to + first * layout.channel_bytes);
      }
      std::ranges::fill(values, 0);
    }
  }
}

// The tiles are 96, 128 or 192 wide.
int PadFilters(const ConvFusion& fusion) {
  if (fusion.pixels) return (fusion.pixels->patch == 1 ? kPixelTile : kPatchTile).filters;
  return std::min(RoundUp(fusion.out_channels(), kLongTile.filters),
                  RoundUp(fusion.out_channels(), kEvenTile.filters));
}

}  // namespace

FilterLayout FilterLayout::Of(const ConvFusion& fusion) {
  const int channel_bytes = fusion.in_form == Form::kInt8 ? 1 : 2;
  return {.variants = fusion.upsample * fusion.upsample * fusion.time_split,
          .time_taps = fusion.extra_frames() + (fusion.pixels ? kPixelFrames : 1),
          .channel_bytes = channel_bytes,
          .channel_blocks = CeilDiv(fusion.conv.in_channels * channel_bytes, kRowBytes),
          .taps = fusion.upsample > 1 ? 2 : fusion.conv.window.space_taps(),
          .padded_filters = PadFilters(fusion)};
}

absl::StatusOr<PackedWeights> UploadWeights(Device& device, DType dtype, const ConvFusion& fusion,
                                            const FusionWeights& weights) {
  const FilterLayout layout = FilterLayout::Of(fusion);
  const int64_t width = layout.padded_filters;
  std::vector<float> bias;
  std::vector<float> scale;
  std::vector<std::byte> filter;
  for (int64_t variant = 0; variant < layout.variants; ++variant) {
    bias.resize(bias.size() + width);
    std::copy_n(&weights.conv->bias[variant % fusion.time_split * fusion.out_channels()],
                std::min<int64_t>(fusion.out_channels(), width), bias.end() - width);
  }
  if (const int tile = TileFrames(fusion.in_form); tile > 0) {
    Pack({.conv = PointConv(fusion.conv)}, dtype,
         PointFilter(fusion.conv, weights.conv->filter, fusion.in_form, tile + 1), filter);
  } else if (fusion.in_form == Form::kInt8) {
    const QuantizedFilter quantized = QuantizeFilter(fusion.conv, *weights.conv, weights.in_gain);
    Pack(fusion, dtype, quantized.levels, filter);
    scale = quantized.scale;
    for (size_t f = 0; f < scale.size(); ++f) {
      bias[f] = std::bit_cast<float>(static_cast<int32_t>(std::lrint(bias[f] / scale[f])));
    }
    scale.resize(width);
  } else if (fusion.in_form == Form::kPlain) {
    Pack(fusion, dtype, weights.conv->filter, filter);
  }
  std::vector<float> gamma(weights.gamma.begin(), weights.gamma.end());
  gamma.resize(std::max<int64_t>(width, fusion.out_channels()));

  PackedWeights packed;
  ASSIGN_OR_RETURN(packed.filter, device.Upload(filter));
  ASSIGN_OR_RETURN(packed.bias, device.Upload(std::as_bytes(std::span(bias))));
  ASSIGN_OR_RETURN(packed.scale, device.Upload(scale, DType::kFp32));
  ASSIGN_OR_RETURN(packed.gamma, device.Upload(gamma, DType::kFp32));
  ASSIGN_OR_RETURN(packed.out_gain, device.Upload(weights.out_gain, DType::kFp32));
  return packed;
}

}  // namespace vaestream::sm90
