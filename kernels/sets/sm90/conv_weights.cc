#include "kernels/sets/sm90/conv_weights.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "absl/status/status_macros.h"
#include "kernels/forms/quantize.h"
#include "kernels/forms/winograd.h"

namespace vaestream::sm90 {
namespace {

// Where one row of the packed filter comes from.
struct Source {
  int filter;
  int time_tap;
  bool exists;
};

// A lane holds columns 8j + 2q + e, where q is its quarter. FrameOutput wants those of each 32 to
// be channels 8q + 2j + e; PixelOutput wants them to be channel 2j + e of frame q.
Source SourceOf(const OpSpec& spec, int variant, int time_tap, int column) {
  const int quarter = column % 8 / 2;
  if (spec.pixels) {
    const int channel = column / 8 * 2 + column % 2;
    time_tap -= quarter;
    return {channel, time_tap,
            channel < 3 * spec.patch * spec.patch && time_tap >= 0 && time_tap < spec.time_taps};
  }
  const int channel = column / 32 * 32 + quarter * 8 + column % 32 / 8 * 2 + column % 2;
  return {variant % spec.time_split * spec.out_channels + channel, time_tap,
          channel < spec.out_channels};
}

// Which of the kernel's taps along one axis gets the spec's `tap`, for an output pixel's `phase`.
int FoldTap(const OpSpec& spec, int phase, int tap) {
  return spec.upsample == 1 ? tap : (phase + tap + 1) / 2 - phase;
}

// Adds the spec's taps for one column to `step`, which is a [channel block, tap, ...] array.
void PackColumn(const OpSpec& spec, const ConvForm& form, int variant, int column,
                const float* from, float* step) {
  const int block = form.channel_block();
  const int64_t tap_size = int64_t{form.padded_filters} * block;
  // The 64-byte swizzle exchanges a row's four vectors according to bits 1 and 2 of its index.
  const int swizzle = column / 2 % 4 * block / 4;
  for (int y = 0; y < spec.space_taps; ++y) {
    for (int x = 0; x < spec.space_taps; ++x) {
      const int tap = FoldTap(spec, variant / 2, y) * form.taps + FoldTap(spec, variant % 2, x);
      float* row = step + tap * tap_size + int64_t{column} * block;
      for (int first = 0; first < spec.in_channels; first += block) {
        for (int c = 0; c < std::min(block, spec.in_channels - first); ++c) {
          row[c ^ swizzle] += *from++;
        }
        row += tap_size * form.taps * form.taps;
      }
    }
  }
}

// Appends the packed form of `filter`, in the type that the kernel reads.
void Pack(const OpSpec& spec, DType dtype, std::span<const float> filter,
          std::vector<std::byte>& bytes) {
  const ConvForm form = ConvForm::Of(spec);
  std::vector<float> step(form.time_tap_size());
  for (int i = 0; i < form.variants * form.time_taps; ++i) {
    const int variant = i / form.time_taps;
    bytes.resize(bytes.size() + step.size() * form.channel_bytes);
    std::byte* to = bytes.data() + bytes.size() - step.size() * form.channel_bytes;
#pragma omp parallel for if (step.size() > 1 << 16)
    for (int column = 0; column < form.padded_filters; ++column) {
      const Source source = SourceOf(spec, variant, i % form.time_taps, column);
      if (!source.exists) continue;
      const int64_t from = source.filter * spec.filter_size() +
                           source.time_tap * (spec.filter_size() / spec.time_taps);
      PackColumn(spec, form, variant, column, &filter[from], step.data());
    }
    const size_t piece = step.size() / form.padded_filters;
#pragma omp parallel for if (step.size() > 1 << 16)
    for (size_t first = 0; first < step.size(); first += piece) {
      const std::span<float> values(&step[first], piece);
      if (form.channel_bytes == 1) {
        std::ranges::copy(values, reinterpret_cast<int8_t*>(to) + first);
      } else {
        FromFloats(values, dtype, to + first * form.channel_bytes);
      }
      std::ranges::fill(values, 0);
    }
  }
}

// The tiles are 96, 128 or 192 wide.
int PadFilters(const OpSpec& spec) {
  if (spec.pixels) return (spec.patch == 1 ? kPixelTile : kPatchTile).filters;
  return std::min(RoundUp(spec.out_channels, kLongTile.filters),
                  RoundUp(spec.out_channels, kEvenTile.filters));
}

}  // namespace

ConvForm ConvForm::Of(const OpSpec& spec) {
  const int tile = TileFrames(spec.in_form);
  const int channel_bytes = spec.in_form == Form::kInt8 ? 1 : 2;
  return {.variants = spec.upsample * spec.upsample * spec.time_split,
          .points = tile > 0 ? tile + 2 : 1,
          .time_taps = spec.history() + (spec.pixels ? kPixelFrames : 1),
          .channel_bytes = channel_bytes,
          .channel_blocks = CeilDiv(spec.in_channels * channel_bytes, kRowBytes),
          .taps = spec.upsample > 1 ? 2 : spec.space_taps,
          .padded_filters = PadFilters(spec)};
}

absl::StatusOr<PackedWeights> UploadWeights(Device& device, DType dtype, const OpSpec& spec,
                                            const OpWeights& weights) {
  const ConvForm form = ConvForm::Of(spec);
  const int64_t width = form.padded_filters;
  std::vector<float> bias;
  std::vector<float> scale;
  std::vector<std::byte> filter;
  filter.reserve(form.time_tap_size() * form.variants * form.points * form.time_taps *
                 form.channel_bytes);
  if (form.points > 1) bias.resize(form.points * width);
  for (int64_t variant = 0; variant < form.variants; ++variant) {
    bias.resize(bias.size() + width);
    std::copy_n(&weights.bias[variant % spec.time_split * spec.out_channels],
                std::min<int64_t>(spec.out_channels, width), bias.end() - width);
  }
  if (form.points > 1) {
    for (int point = 0; point < form.points; ++point) {
      Pack(PointSpec(spec), dtype, PointFilter(spec, weights.filter, point), filter);
    }
  } else if (spec.in_form == Form::kInt8) {
    const QuantizedFilter quantized = QuantizeFilter(spec, weights);
    Pack(spec, dtype, quantized.levels, filter);
    scale = quantized.scale;
    for (size_t f = 0; f < scale.size(); ++f) {
      bias[f] = std::bit_cast<float>(static_cast<int32_t>(std::lrint(bias[f] / scale[f])));
    }
    scale.resize(width);
  } else {
    Pack(spec, dtype, weights.filter, filter);
  }
  std::vector<float> gamma = weights.gamma;
  gamma.resize(std::max<int64_t>(width, spec.out_channels));

  PackedWeights packed;
  ASSIGN_OR_RETURN(packed.filter, device.Upload(filter));
  ASSIGN_OR_RETURN(packed.bias, device.Upload(std::as_bytes(std::span(bias))));
  ASSIGN_OR_RETURN(packed.scale, device.Upload(scale, DType::kFp32));
  ASSIGN_OR_RETURN(packed.gamma, device.Upload(gamma, DType::kFp32));
  return packed;
}

}  // namespace vaestream::sm90
