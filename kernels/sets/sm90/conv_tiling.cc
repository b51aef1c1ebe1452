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

// The frames that have strips of their own, for one job and point.
int StripFrames(const OpSpec& spec, OpShape shape) {
  return spec.pixels || TileFrames(spec.in_form) > 0 ? 1 : shape.frames;
}

int CountTasks(const OpSpec& spec, OpShape shape, int jobs, Tile tile) {
  const ConvForm form = ConvForm::Of(spec);
  const int strips = jobs * StripFrames(spec, shape) * CeilDiv(shape.extent.height, kPatch) *
                     CeilDiv(shape.extent.width, tile.patches * kPatch);
  return CeilDiv(strips, kConsumers) * form.variants * form.points *
         (form.padded_filters / tile.filters);
}

}  // namespace

OpSpec KernelSpec(const OpSpec& spec, int frames) {
  if (IsTile(spec.in_form, frames)) {
    OpSpec points = PointSpec(spec);
    points.in_form = spec.in_form;
    return points;
  }
  OpSpec kernel = spec;
  if (TileFrames(spec.in_form) > 0) {
    kernel.in_form = Form::kPlain;
    kernel.time_taps = 1;
  }
  if (spec.out_channels > kWideTile.filters || spec.out_form == Form::kInt8 ||
      IsTile(spec.out_form, frames)) {
    kernel.norm = Norm::kNone;
  }
  return kernel;
}

Tile ChooseTile(const OpSpec& spec, OpShape shape, int jobs, int multiprocessors) {
  if (spec.pixels) return spec.patch == 1 ? kPixelTile : kPatchTile;
  // The time for each sum, relative to the wide tile's: the others read more shared memory.
  constexpr std::pair<Tile, double> kChoices[] = {
      {kWideTile, 1}, {kLongTile, 1.05}, {kEvenTile, 1.05}, {kSmallTile, 1.15}};
  const int filters = ConvForm::Of(spec).padded_filters;
  Tile best = kSmallTile;
  double least = INFINITY;
  for (const auto& [tile, cost] : kChoices) {
    if (spec.norm != Norm::kNone ? filters != tile.filters : filters % tile.filters != 0) continue;
    const int waves = CeilDiv(CountTasks(spec, shape, jobs, tile), multiprocessors);
    const double time = cost * waves * tile.filters * tile.patches;
    if (time < least) std::tie(best, least) = std::pair(tile, time);
  }
  return best;
}

Extent InputBox(const OpSpec& spec, Tile tile) {
  const int halo = spec.space_taps / 2;
  return {kPatch + 2 * halo, tile.patches * kPatch + 2 * halo};
}

ConvParams LayOut(const OpSpec& spec, OpShape shape, int jobs, Tile tile) {
  const ConvForm form = ConvForm::Of(spec);
  const int strip_bytes = RoundUp(static_cast<int>(InputBox(spec, tile).pixels()) * kRowBytes, 512);
  const int staging_bytes =
      spec.pixels ? 0 : kConsumers * tile.patches * kPatch * kPatch * tile.filters * 2;
  // An input stage lasts for taps^2 weight stages. Both rings reach about as far ahead.
  const int room = kSharedBytes - kSharedOverhead - staging_bytes;
  const int input_bytes = kConsumers * strip_bytes;
  const int weight_bytes = tile.filters * kRowBytes;
  const int input_stages = std::max(2, room / (input_bytes + form.taps * form.taps * weight_bytes));
  const int tasks = CountTasks(spec, shape, jobs, tile);
  return {
      .padded_filters = form.padded_filters,
      .out_channels = spec.out_channels,
      .norm = spec.norm,
      .time_taps = spec.pixels ? spec.history() + shape.frames : form.time_taps,
      .channel_blocks = form.channel_blocks,
      .whole_blocks = (spec.in_channels * form.channel_bytes + kProductBytes - 1) / kRowBytes,
      .taps = form.taps,
      .upsample = spec.upsample,
      .time_split = spec.time_split * form.points,
      .variants = form.variants,
      .extent = shape.extent,
      .frames = StripFrames(spec, shape),
      .strips_across = CeilDiv(shape.extent.width, tile.patches * kPatch),
      .strips_down = CeilDiv(shape.extent.height, kPatch),
      .jobs = jobs,
      .filter_tiles = form.padded_filters / tile.filters,
      .tasks_in_point = tasks / form.points,
      .tasks = tasks,
      .halo = spec.space_taps / 2,
      .input_stages = input_stages,
      .strip_bytes = strip_bytes,
      .weight_stages = std::min(kMostStages, (room - input_stages * input_bytes) / weight_bytes)};
}

}  // namespace vaestream::sm90
