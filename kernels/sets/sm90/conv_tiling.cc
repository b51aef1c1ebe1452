#include "kernels/sets/sm90/conv_tiling.h"

#include <algorithm>
#include <cmath>
#include <tuple>
#include <utility>

#include "kernels/forms/winograd.h"
#include "kernels/sets/sm90/conv_weights.h"

namespace vaestream::sm90 {
namespace {

constexpr int kMostStages = 24;

// The time for each sum, relative to the wide tile's: the others read more shared memory.
constexpr std::pair<Tile, double> kTileCosts[] = {
    {kWideTile, 1}, {kLongTile, 1.05}, {kEvenTile, 1.05}, {kSmallTile, 1.15}};

// A norm needs all of a pixel's channels in one tile.
bool Suits(const ConvFusion& share, Tile tile) {
  const int filters = FilterLayout::Of(share).padded_filters;
  return share.epilogue.normed() ? filters == tile.filters : filters % tile.filters == 0;
}

// The frames that have strips of their own, for one job.
int StripFrames(const ConvFusion& share, LaunchShape shape) {
  return share.pixels ? 1 : shape.frames;
}

int CountTasks(const ConvFusion& share, LaunchShape shape, int jobs, Tile tile) {
  const FilterLayout layout = FilterLayout::Of(share);
  const int strips = jobs * StripFrames(share, shape) * CeilDiv(shape.extent.height, kSubtile) *
                     CeilDiv(shape.extent.width, tile.subtiles * kSubtile);
  return CeilDiv(strips, kConsumers) * layout.variants * (layout.padded_filters / tile.filters);
}

}  // namespace

ConvFusion KernelShare(const ConvFusion& fusion, int frames) {
  ConvFusion share = fusion;
  if (TileFrames(fusion.in_form) > 0) {
    share.in_form = Form::kPlain;
    share.conv = PointConv(fusion.conv);
  }
  if (fusion.out_channels() > kWideTile.filters ||
      FormOfLaunch(fusion.epilogue.form, frames) != Form::kPlain) {
    share.epilogue.norm = NormMode::kNone;
  }
  return share;
}

std::vector<Tile> CandidateTiles(const ConvFusion& share) {
  if (share.pixels) return {share.pixels->patch == 1 ? kPixelTile : kPatchTile};
  std::vector<Tile> tiles;
  for (const auto& [tile, cost] : kTileCosts) {
    if (Suits(share, tile)) tiles.push_back(tile);
  }
  return tiles;
}

Tile ChooseTile(const ConvFusion& share, LaunchShape shape, int jobs, int multiprocessors) {
  if (share.pixels) return CandidateTiles(share).front();
  Tile best = kSmallTile;
  double least = INFINITY;
  for (const auto& [tile, cost] : kTileCosts) {
    if (!Suits(share, tile)) continue;
    const int waves = CeilDiv(CountTasks(share, shape, jobs, tile), multiprocessors);
    const double time = cost * waves * tile.filters * tile.subtiles;
    if (time < least) std::tie(best, least) = std::pair(tile, time);
  }
  return best;
}

Extent InputBox(const ConvFusion& share, Tile tile) {
  const int halo = share.conv.window.halo;
  return {kSubtile + 2 * halo, tile.subtiles * kSubtile + 2 * halo};
}

ConvParams LayOut(const ConvFusion& share, LaunchShape shape, int jobs, Tile tile) {
  const FilterLayout layout = FilterLayout::Of(share);
  const int strip_bytes =
      RoundUp(static_cast<int>(InputBox(share, tile).pixels()) * kRowBytes, 512);
  const int staging_bytes =
      share.pixels ? 0 : kConsumers * tile.subtiles * kSubtile * kSubtile * tile.filters * 2;
  // An input stage lasts for taps^2 weight stages. Both rings reach about as far ahead.
  const int room = kSharedBytes - kSharedOverhead - staging_bytes;
  const int input_bytes = kConsumers * strip_bytes;
  const int weight_bytes = tile.filters * kRowBytes;
  const int input_stages =
      std::max(2, room / (input_bytes + layout.taps * layout.taps * weight_bytes));
  return {
      .padded_filters = layout.padded_filters,
      .out_channels = share.out_channels(),
      .norm = share.epilogue.norm,
      .epsilon = share.epilogue.epsilon,
      .time_taps = share.pixels ? share.extra_frames() + shape.frames : layout.time_taps,
      .channel_blocks = layout.channel_blocks,
      .whole_blocks =
          (share.conv.in_channels * layout.channel_bytes + kProductBytes - 1) / kRowBytes,
      .taps = layout.taps,
      .upsample = share.upsample,
      .time_split = share.time_split,
      .variants = layout.variants,
      .extent = shape.extent,
      .frames = StripFrames(share, shape),
      .strips_across = CeilDiv(shape.extent.width, tile.subtiles * kSubtile),
      .strips_down = CeilDiv(shape.extent.height, kSubtile),
      .jobs = jobs,
      .filter_tiles = layout.padded_filters / tile.filters,
      .tasks = CountTasks(share, shape, jobs, tile),
      .halo = share.conv.window.halo,
      .input_stages = input_stages,
      .strip_bytes = strip_bytes,
      .weight_stages = std::min(kMostStages, (room - input_stages * input_bytes) / weight_bytes)};
}

}  // namespace vaestream::sm90
