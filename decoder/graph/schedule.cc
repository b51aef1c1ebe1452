#include "decoder/graph/schedule.h"

#include <algorithm>
#include <utility>

#include "decoder/graph/lowering.h"

namespace vaestream {
namespace {

constexpr NodeId kLatents = 0;
constexpr Extent kCell = {1, 1};
// The index of a value's first scratch page. Those of its kept frames lie between this and zero.
constexpr int kFirstScratch = -3;

// The latents that the clip is known to have before a step.
int64_t LatentsBefore(Position position) {
  return std::min(position.step, position.length.value_or(position.step));
}

PageIds KeptPages(const Layer& layer) {
  PageIds pages;
  for (int i = 0; i < KeptFrames(layer.fused.parts.back().form); ++i) {
    pages.push_back({layer.last_output(), -1 - i});
  }
  return pages;
}

// The first frame of the Winograd tile that has `frame`.
int64_t TileStart(int64_t frame, int tile) {
  return tile == 0 || frame == 0 ? frame : frame - (frame - 1) % tile;
}

}  // namespace

size_t TotalBytes(const PageCounts& counts) {
  size_t total = 0;
  for (const auto& [bytes, count] : counts) total += RoundUp(bytes, kAddressAlignment) * count;
  return total;
}

// Writes the program of one step. It tracks the oldest page that each operand may still read, and
// a page is given back when the last of its readers has moved past it.
class Schedule::Writer {
 public:
  Writer(const Schedule& schedule, Position position)
      : schedule_(schedule),
        position_(position),
        before_(schedule.clock_.CountsBefore(position)),
        length_(LatentsBefore(position)) {
    for (int layer = 0; layer < std::ssize(schedule.layers_); ++layer) {
      auto& oldest = oldest_.emplace_back();
      for (const Operand& operand : schedule.operands_[layer]) {
        oldest.push_back(operand.OldestPage(Done(layer, before_), length_));
      }
    }
  }

  std::vector<PageId> Held() const {
    std::set<PageId> held;
    for (int layer = 0; layer < std::ssize(oldest_); ++layer) {
      for (const PageId page : KeptPages(schedule_.layers_[layer])) held.insert(page);
      for (int input = 0; input < std::ssize(oldest_[layer]); ++input) {
        for (const auto& [value, frames, shift] : schedule_.operands_[layer][input].segments()) {
          const int64_t made = PagesBefore(schedule_.forms_[value], before_[value]);
          const int64_t end = std::min(frames.end + shift, made);
          for (int64_t i = std::max(frames.begin, oldest_[layer][input]) + shift; i < end; ++i) {
            held.insert({value, i});
          }
        }
      }
    }
    return {held.begin(), held.end()};
  }

  Program Write() && {
    Program program;
    program.reserve(oldest_.size() + 1);
    if (!position_.flushing()) program.push_back(TakeLatent());
    const std::vector<int64_t> after = schedule_.clock_.CountsBefore(position_.next());
    for (int layer = 0; layer < std::ssize(oldest_); ++layer) {
      for (int64_t first = Done(layer, before_), end = Done(layer, after); first < end;) {
        first += program.emplace_back(Run(layer, first, LaunchFrames(layer, first, end))).frames;
      }
    }
    return program;
  }

 private:
  // The layer's frames before any shuffle in time, which is how launches count them.
  int64_t Done(int layer, const std::vector<int64_t>& counts) const {
    const Layer& one = schedule_.layers_[layer];
    return counts[one.last_output()] / one.fused.time_factor();
  }

  int LaunchFrames(int layer, int64_t first, int64_t end) const {
    const Layer& one = schedule_.layers_[layer];
    if (const int tile = one.fused.tile_frames(); tile > 0) return first == 0 ? 1 : tile;
    const int64_t launches = CeilDiv<int64_t>(end - first, one.requirements.most_frames);
    int frames = static_cast<int>(CeilDiv(end - first, launches));
    for (const Operand& operand : schedule_.operands_[layer]) {
      frames = operand.SlidingFrames(first, frames, length_);
    }
    return frames;
  }

  Launch TakeLatent() {
    Launch launch = {.first_frame = position_.step, .outputs = {{{kLatents, position_.step}}}};
    // The clip's end is now further away, which frees what was kept for padding it.
    ++length_;
    for (int layer = 0; layer < std::ssize(oldest_); ++layer) {
      MovePast(layer, Done(layer, before_), launch);
    }
    GiveBackUnread(launch);
    return launch;
  }

  Launch Run(int index, int64_t first, int frames) {
    const Layer& layer = schedule_.layers_[index];
    const int factor = layer.fused.time_factor();
    Launch launch = {
        .layer = index, .frames = frames, .first_frame = first * factor, .kept = KeptPages(layer)};
    for (const Operand& operand : schedule_.operands_[index]) {
      launch.inputs.push_back(operand.Reads(first, frames, length_));
    }
    for (const NodeId value : schedule_.outputs_[index]) {
      const Form form = schedule_.forms_[value];
      PageIds& pages = launch.outputs.emplace_back();
      for (int i = 0; i < PagesFor(form, frames * factor); ++i) {
        pages.push_back({value, PagesBefore(form, launch.first_frame) + i});
      }
    }
    for (int i = 0; i < layer.requirements.scratch_pages[frames]; ++i) {
      launch.scratch.push_back({schedule_.outputs_[index].front(), kFirstScratch - i});
    }
    MovePast(index, first + frames, launch);
    if (const auto input = layer.requirements.in_place_input) TryInPlace(*input, launch);
    GiveBackUnread(launch);
    launch.give_back.insert(launch.give_back.end(), launch.scratch.begin(), launch.scratch.end());
    return launch;
  }

  // Notes that the layer's frames before `frame` are done.
  void MovePast(int layer, int64_t frame, Launch& launch) {
    for (int input = 0; input < std::ssize(oldest_[layer]); ++input) {
      const Operand& operand = schedule_.operands_[layer][input];
      const int64_t target = operand.OldestPage(frame, length_);
      for (int64_t& oldest = oldest_[layer][input]; oldest < target;) {
        const PageId page = operand.Page(oldest++);
        if (!WillBeRead(page)) launch.give_back.push_back(page);
      }
    }
  }

  // Such as a frame that is dropped.
  void GiveBackUnread(Launch& launch) const {
    for (const PageIds& pages : launch.outputs) {
      for (const PageId page : pages) {
        if (!WillBeRead(page)) launch.give_back.push_back(page);
      }
    }
  }

  bool WillBeRead(PageId page) const {
    for (const auto [layer, input] : schedule_.readers_[page.value]) {
      for (const auto& [value, frames, shift] : schedule_.operands_[layer][input].segments()) {
        const int64_t index = page.index - shift;
        if (value == page.value && index >= std::max(frames.begin, oldest_[layer][input]) &&
            index < frames.end) {
          return true;
        }
      }
    }
    return false;
  }

  // Pages may be overwritten if this is their last use, and the launch reads each only once.
  static void TryInPlace(int input, Launch& launch) {
    for (const PageId page : launch.inputs[input]) {
      int64_t reads = 0;
      for (const PageIds& pages : launch.inputs) reads += std::ranges::count(pages, page);
      if (reads > 1 || std::ranges::count(launch.give_back, page) == 0) return;
    }
    launch.in_place_input = input;
    for (const PageId page : launch.inputs[input]) {
      launch.give_back.erase(std::ranges::find(launch.give_back, page));
    }
  }

  const Schedule& schedule_;
  const Position position_;
  const std::vector<int64_t> before_;
  // The latents so far. Until the flush, no launch reads far enough to see the end that this
  // implies.
  int64_t length_;
  std::vector<absl::InlinedVector<int64_t, 2>> oldest_;  // By layer and input.
};

Schedule::Schedule(Clock clock, std::vector<Layer> layers, DType dtype)
    : clock_(std::move(clock)),
      layers_(std::move(layers)),
      dtype_(dtype),
      operands_(layers_.size()),
      outputs_(layers_.size()),
      readers_(graph().size()),
      forms_(graph().size(), Form::kPlain),
      scratch_forms_(graph().size(), Form::kPlain),
      launch_frames_(layers_.size()) {
  for (int index = 0; index < std::ssize(layers_); ++index) {
    const Layer& layer = layers_[index];
    tiles_.push_back(RoundingFrames(layer.fused.parts[0].form));
    for (const int part : layer.fused.inputs()) {
      const Reader reader = {index, static_cast<int>(operands_[index].size())};
      for (const auto& segment : operands_[index].emplace_back(graph(), layer, part).segments()) {
        readers_[segment.value].push_back(reader);
      }
    }
    for (const int part : layer.fused.outputs()) {
      if (Is<Pixels>(layer.fused.parts[part].op)) continue;
      outputs_[index].push_back(layer.nodes[part]);
      forms_[layer.nodes[part]] = layer.fused.parts[part].form;
      scratch_forms_[layer.nodes[part]] = layer.requirements.scratch_form;
    }
  }
  for (NodeId value = 0; value < graph().size(); ++value) {
    const ValueShape& shape = graph()[value].shape;
    for (const Form form : {forms_[value], scratch_forms_[value]}) {
      if (BandRows(form) > 0)
        banded_shapes_[KindOf(value, form)].emplace(shape.scale, shape.channels);
    }
  }
  MeasureSteps();
  MeasureReach();
}

Program Schedule::For(Position position) const { return Writer(*this, position).Write(); }

std::vector<PageId> Schedule::HeldBefore(Position position) const {
  return Writer(*this, position).Held();
}

Schedule::PageKind Schedule::KindOf(NodeId value, Form form) const {
  const ValueShape& shape = graph()[value].shape;
  const bool banded = BandRows(form) > 0;
  return {vaestream::PageBytes(kCell.Scaled(shape.scale), shape.channels, dtype_,
                               banded ? Form::kPlain : form),
          banded ? form : Form::kPlain};
}

Schedule::PageKind Schedule::KindOf(PageId page) const {
  if (page.index <= kFirstScratch) return KindOf(page.value, scratch_forms_[page.value]);
  const Form form = forms_[page.value];
  return KindOf(page.value, page.index < 0    ? Form::kPlain
                            : page.index == 0 ? FormOfLaunch(form, 1)
                                              : form);
}

size_t Schedule::PageBytes(PageKind kind, Extent latent) const {
  if (kind.bands == Form::kPlain) return kind.cell_bytes * latent.pixels();
  size_t most = 0;
  for (const auto& [scale, channels] : banded_shapes_.at(kind)) {
    most = std::max(most, vaestream::PageBytes(latent.Scaled(scale), channels, dtype_, kind.bands));
  }
  return most;
}

size_t Schedule::PageBytes(PageId page, Extent latent) const {
  return PageBytes(KindOf(page), latent);
}

PageNeeds Schedule::pages(Extent latent) const {
  PageNeeds needs;
  for (const auto& [kind, count] : peak_pages_) {
    const int cached = cache_pages_.at(kind);
    needs.cache[PageBytes(kind, latent)] += cached;
    needs.working[PageBytes(kind, latent)] += count - cached;
  }
  return needs;
}

void Schedule::MeasureStep(Position position) {
  KindCounts live;
  const auto add = [&](const auto& pages, int each) {
    for (const PageId page : pages) live[KindOf(page)] += each;
  };
  const auto raise = [&](KindCounts& most) {
    for (const auto& [kind, count] : live) most[kind] = std::max(most[kind], count);
  };
  add(HeldBefore(position), 1);
  for (const Launch& launch : For(position)) {
    if (launch.layer != Launch::kLatent) launch_frames_[launch.layer].insert(launch.frames);
    for (size_t i = launch.in_place_input ? 1 : 0; i < launch.outputs.size(); ++i) {
      add(launch.outputs[i], 1);
    }
    add(launch.scratch, 1);
    raise(peak_pages_);
    add(launch.give_back, -1);
  }
  raise(cache_pages_);
  most_frames_ = std::max(most_frames_, static_cast<int>(clock_.FramesOf(position).size()));
}

// Tries every kind of step: those up to the first steady one, and the flush after each of them.
void Schedule::MeasureSteps() {
  for (int64_t length = 1; length <= clock_.steady_step() + 1; ++length) {
    const int64_t end = length + clock_.FlushSteps(length);
    for (int64_t step = length - 1; step < end; ++step) MeasureStep({step, length});
  }
}

Rebuild Schedule::RebuildFor(int64_t first_frame) const { return RebuildFor(first_frame, tiles_); }

Rebuild Schedule::RebuildFor(int64_t first_frame, const std::vector<int>& tiles) const {
  constexpr int64_t kNever = INT64_MAX;
  const int64_t latent = clock_.LatentOf(first_frame);
  // The first frame that is needed of each value. A step's finished frames are all checked for
  // overflow, so those before `first_frame` must be right too.
  std::vector<int64_t> needed(graph().size(), kNever);
  needed.back() = clock_.FramesOf({clock_.StepOf(first_frame)}).begin;
  needed[kLatents] = latent;
  Rebuild rebuild = {.first_steps = std::vector(layers_.size(), kNever)};
  for (int index = static_cast<int>(layers_.size()) - 1; index >= 0; --index) {
    const Layer& layer = layers_[index];
    int64_t frame = needed[layer.last_output()];
    for (const NodeId value : outputs_[index]) frame = std::min(frame, needed[value]);
    if (frame == kNever) continue;
    rebuild.first_steps[index] = clock_.StepOf(layer.last_output(), frame);
    // Through rounding, each frame of a Winograd tile depends on all of the tile's input.
    frame = TileStart(frame / layer.fused.time_factor(), tiles[index]);
    for (const Operand& operand : operands_[index]) {
      const int64_t oldest = operand.OldestFrame(frame, latent + 1);
      for (const auto& [value, frames, shift] : operand.segments()) {
        if (oldest >= frames.end) continue;
        needed[value] = std::min(needed[value], std::max(oldest, frames.begin) + shift);
      }
    }
  }
  rebuild.first_latent = needed[kLatents];
  return rebuild;
}

int Schedule::HistoryWith(const std::vector<int>& tiles) const {
  int64_t history = 0;
  // The start of a clip may reach further than the rest, so try each step until it is out of reach.
  for (int64_t step = 0;; ++step) {
    history = std::max(history, step - RebuildFor(clock_.FirstFrameOf(step), tiles).first_latent);
    if (RebuildFor(clock_.FramesOf({step}).begin, tiles).first_latent > clock_.steady_step()) {
      return static_cast<int>(history);
    }
  }
}

void Schedule::MeasureReach() {
  std::vector<int> longest_tiles;
  for (const Layer& layer : layers_) longest_tiles.push_back(LongestTile(clock_, layer));
  history_ = HistoryWith(tiles_);
  least_history_ = HistoryWith(std::vector(layers_.size(), 0));
  most_history_ = std::max(history_, HistoryWith(longest_tiles));

  int64_t depth = 0;
  int64_t step = 0;
  Rebuild rebuild;
  for (; rebuild.first_latent <= clock_.steady_step(); ++step) {
    rebuild = RebuildFor(clock_.FramesOf({step}).begin);
    depth = std::max(depth, step - rebuild.first_latent);
  }
  // Only attention's share of the work depends on the size, so a usual one serves for all.
  const int stride = graph().back().shape.scale;
  const Extent latent = {CeilDiv(480, stride), CeilDiv(832, stride)};
  replay_work_.resize(depth + 1);
  for (int index = 0; index < std::ssize(layers_); ++index) {
    const double flops = layers_[index].StepFlops(graph(), latent);
    for (int64_t distance = 0; distance <= depth; ++distance) {
      if (step - 1 - distance >= rebuild.first_steps[index]) replay_work_[distance] += flops;
    }
  }
  const double whole = std::max(replay_work_[0], 1.0);
  for (double& share : replay_work_) share /= whole;
}

}  // namespace vaestream
