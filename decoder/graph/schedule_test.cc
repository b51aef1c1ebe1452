// Holds the schedule of seeded random graphs to brute force. A frame is only a token here: a hash
// of all that went into it. Each graph is evaluated over whole clips by plain loops, and again by
// following the schedule's programs page by page.
#include "decoder/graph/schedule.h"

#include <algorithm>
#include <map>
#include <set>

#include "absl/hash/hash.h"
#include "decoder/graph/lowering.h"
#include "decoder/graph/model.h"
#include "decoder/graph/random_graph.h"
#include "kernels/test_util/targets.h"

namespace vaestream {
namespace {

struct Token {
  size_t hash = 0;             // 0 for padding with zeros.
  int64_t oldest = INT64_MAX;  // Of the latents that went into it; -1 if garbage did.

  bool operator==(const Token&) const = default;
};
using Tokens = std::vector<Token>;

constexpr Token kGarbage = {1, -1};

Token Latent(int64_t index) { return {absl::HashOf(index), index}; }

Token Mix(NodeId node, int phase, std::span<const Token> sources) {
  Token mixed = {absl::HashOf(node, phase)};
  for (const Token& source : sources) {
    mixed = {absl::HashOf(mixed.hash, source.hash), std::min(mixed.oldest, source.oldest)};
  }
  return mixed;
}

// Attention's result does not depend on the order of its keys.
void SortKeys(const Op& op, Tokens& window) {
  if (Is<NeighborhoodAttention>(op)) std::ranges::sort(window, {}, &Token::hash);
}

// Applies a node to inputs that are padded already.
Tokens Slide(NodeId id, const Op& op, const std::vector<Tokens>& inputs) {
  const int taps = WindowOf(op).time_taps();
  Tokens result;
  for (int at = 0; at + taps <= std::ssize(inputs[0]); ++at) {
    Tokens sources;
    sources.assign(&inputs[0][at], &inputs[0][at] + taps);
    SortKeys(op, sources);
    for (size_t i = 1; i < inputs.size(); ++i) sources.push_back(inputs[i][at]);
    for (int phase = 0; phase < TimeFactor(op); ++phase) result.push_back(Mix(id, phase, sources));
  }
  return result;
}

// The window is over the first input.
Tokens SlideOverWhole(NodeId id, const Op& op, const std::vector<Tokens>& inputs) {
  const Window window = WindowOf(op);
  const Tokens& x = inputs[0];
  const int last = static_cast<int>(x.size()) - 1;
  Tokens result;
  for (int at = 0; at <= last; ++at) {
    int first = at - window.past;
    while (window.time == Padding::kShift && first + window.time_taps() - 1 > last) --first;
    if (window.time == Padding::kShift) first = std::max(first, 0);
    Tokens sources;
    for (int i = first; i < first + window.time_taps(); ++i) {
      const int mirrored = i < 0 ? -i : last - std::abs(last - i);
      const int source = std::clamp(window.time == Padding::kReflect ? mirrored : i, 0, last);
      sources.push_back(window.time == Padding::kZeros && source != i ? Token{} : x[source]);
    }
    SortKeys(op, sources);
    if (inputs.size() > 1) sources.push_back(inputs[1][at]);
    result.push_back(Mix(id, 0, sources));
  }
  return result;
}

Tokens WholeClip(const Graph& graph, int64_t length) {
  std::vector<Tokens> values(graph.size());
  for (int64_t i = 0; i < length; ++i) values[0].push_back(Latent(i));
  for (NodeId id = 1; id < graph.size(); ++id) {
    const Op& op = graph[id].op;
    std::vector<Tokens> inputs;
    for (const NodeId input : graph[id].inputs) inputs.push_back(values[input]);
    if (const auto* drop = std::get_if<DropFrames>(&op)) {
      values[id].assign(inputs[0].begin() + drop->count, inputs[0].end());
    } else if (const auto* prepend = std::get_if<PrependFrames>(&op)) {
      values[id] = inputs[1];
      values[id].insert(values[id].begin(), inputs[0].begin(), inputs[0].begin() + prepend->count);
    } else if (const auto* repeat = std::get_if<RepeatLastFrame>(&op)) {
      values[id] = inputs[0];
      values[id].resize(std::max<int64_t>(length, repeat->least_latents) + repeat->count,
                        inputs[0].back());
    } else if (const auto* cut = std::get_if<CutFrames>(&op)) {
      const int rate = graph[id].shape.rate;
      values[id] = inputs[0];
      values[id].resize(1 + (std::max<int64_t>(length, cut->least_latents) - 1) * rate);
    } else if (WindowOf(op).time_taps() > 1) {
      values[id] = SlideOverWhole(id, op, inputs);
    } else {
      values[id] = Slide(id, op, inputs);
    }
  }
  return values.back();
}

// Does what the executor does, with a token in each page.
class Machine {
 public:
  Machine(const Schedule& schedule, int64_t step, int64_t first_frame)
      : schedule_(schedule), rebuild_(schedule.RebuildFor(first_frame)), step_(step) {
    for (const PageId id : schedule.HeldBefore({step})) Put(id, kGarbage);
  }

  void RunTo(int64_t end, int64_t length) {
    for (; step_ < end; ++step_) {
      const auto known = step_ < length ? std::nullopt : std::optional(length);
      ASSERT_EQ(Held(), schedule_.HeldBefore({step_, known}));
      for (const Launch& launch : schedule_.For({step_, known})) Run(launch);
      Raise(cache);
    }
  }

  void Finish(int64_t length) { RunTo(length + schedule_.clock().FlushSteps(length), length); }

  std::vector<PageId> Held() const {
    std::vector<PageId> ids;
    for (const auto& [id, token] : pages_) ids.push_back(id);
    return ids;
  }

  std::map<int64_t, Token> frames;
  std::set<PageId> read;
  PageCounts cache;
  PageCounts peak;

 private:
  void Put(PageId id, Token token) { EXPECT_TRUE(pages_.emplace(id, token).second); }

  void Raise(PageCounts& most) const {
    PageCounts live;
    for (const auto& [id, token] : pages_) ++live[schedule_.PageBytes(id, {1, 1})];
    for (const auto& [bytes, count] : live) most[bytes] = std::max(most[bytes], count);
  }

  Tokens Read(const PageIds& ids) {
    Tokens tokens;
    for (const PageId id : ids) {
      read.insert(id);
      tokens.push_back(id.value == PageId::kZeros ? Token{} : pages_.at(id));
    }
    return tokens;
  }

  // A tile's points stand for its frames and the two before, and garbage in one spoils them all.
  Tokens ToPoints(const Launch& launch, const Tokens& made) {
    Tokens points = launch.first_frame == 0 ? Tokens(2) : Read(launch.kept);
    points.insert(points.end(), made.begin(), made.end());
    for (int i = 0; i < 2; ++i) pages_.at(launch.kept[i]) = points.end()[i - 2];
    if (launch.first_frame == 0) return made;
    if (std::ranges::min(points, {}, &Token::oldest).oldest < 0)
      std::ranges::fill(points, kGarbage);
    return points;
  }

  std::vector<Tokens> Compute(const Launch& launch) {
    if (launch.layer == Launch::kLatent) return {{Latent(step_)}};
    const Layer& layer = schedule_.layers()[launch.layer];
    EXPECT_TRUE(schedule_.launch_frames(launch.layer).contains(launch.frames));
    EXPECT_LE(launch.frames, layer.requirements.most_frames);
    std::vector<Tokens> values, outputs;
    auto next_input = launch.inputs.begin();
    for (const Fused::Part& part : layer.fused.parts) {
      const NodeId id = layer.nodes[values.size()];
      std::vector<Tokens> inputs;
      for (const int input : part.inputs) inputs.push_back(values[input]);
      Tokens& value =
          values.emplace_back(inputs.empty() ? Read(*next_input++) : Slide(id, part.op, inputs));
      const bool tiled = TileFrames(part.form) > 0;
      if (inputs.empty() && tiled && launch.frames == 1) value.insert(value.begin(), 2, Token{});
      if (step_ < rebuild_.first_steps[launch.layer]) std::ranges::fill(value, kGarbage);
      if (part.stored) outputs.push_back(tiled ? ToPoints(launch, value) : value);
    }
    return outputs;
  }

  void Run(const Launch& launch) {
    const std::vector<Tokens> outputs = Compute(launch);
    if (launch.in_place_input) {
      for (const PageId id : launch.inputs[*launch.in_place_input]) EXPECT_EQ(pages_.erase(id), 1);
    }
    for (size_t i = 0; i < launch.outputs.size(); ++i) {
      ASSERT_EQ(launch.outputs[i].size(), outputs[i].size());
      for (size_t j = 0; j < outputs[i].size(); ++j) Put(launch.outputs[i][j], outputs[i][j]);
    }
    for (const PageId id : launch.scratch) Put(id, kGarbage);
    Raise(peak);
    for (const PageId id : launch.give_back) EXPECT_EQ(pages_.erase(id), 1);
    if (launch.outputs.size() == outputs.size() || step_ < rebuild_.first_steps.back()) return;
    for (int i = 0; i < std::ssize(outputs[0]); ++i) frames[launch.first_frame + i] = outputs[0][i];
  }

  const Schedule& schedule_;
  const Rebuild rebuild_;
  int64_t step_;
  std::map<PageId, Token> pages_;
};

class ScheduleTest : public testing::TestWithParam<int> {
 protected:
  static Schedule Make(const OperatorSets& sets) {
    const Clock clock(RandomGraph(GetParam()).Build());
    CHECK_OK(ValidateDecoder(clock.graph()));
    return {clock, Must(Lower(clock, sets, {.forms = GetParam() % 6 != 3})), DType::kFp32};
  }

  const Tokens& Whole(int64_t length) {
    if (!wholes_.contains(length)) wholes_[length] = WholeClip(schedule_.graph(), length);
    return wholes_[length];
  }

  // Every frame that the machine made is right, and it made all from `first` on.
  void ExpectFrames(const Machine& machine, int64_t first, int64_t length) {
    const Tokens& whole = Whole(length);
    for (const auto& [index, token] : machine.frames) ASSERT_EQ(token, whole.at(index)) << index;
    ASSERT_EQ(std::distance(machine.frames.lower_bound(first), machine.frames.end()),
              std::ssize(whole) - first);
  }

  bool HasTiles() const {
    return std::ranges::any_of(schedule_.layers(),
                               [](auto& one) { return one.fused.tile_frames() > 0; });
  }

  const OperatorSets sets_ =
      CpuSetWith({.form = GetParam() % 4 < 2 ? TilesAtAnyWidth : BandsAtAnyWidth});
  const Schedule schedule_ = Make(sets_);
  const Clock& clock_ = schedule_.clock();
  const int far_ = clock_.steady_step() + 4;
  std::map<int64_t, Tokens> wholes_;
};

TEST_P(ScheduleTest, StreamingGivesTheWholeClipInJustThePagesCounted) {
  Machine stream(schedule_, 0, 0);
  PageCounts cache, peak;
  for (int length = 1; length <= far_; ++length) {
    stream.RunTo(length, length);
    Machine flushed = stream;
    flushed.Finish(length);
    ExpectFrames(flushed, 0, length);
    for (const auto& [bytes, count] : flushed.peak) {
      peak[bytes] = std::max(peak[bytes], count);
      cache[bytes] = std::max(cache[bytes], flushed.cache[bytes]);
    }
  }
  PageNeeds needs = schedule_.pages({1, 1});
  EXPECT_EQ(needs.cache, cache);
  for (auto& [bytes, count] : needs.working) count += needs.cache[bytes];
  EXPECT_EQ(needs.working, peak);
}

TEST_P(ScheduleTest, EveryPageThatIsHeldIsReadInSomeClip) {
  Machine stream(schedule_, 0, 0);
  for (const int step : {1, 2, 3, far_ / 2 + 2, far_ + 2}) {
    stream.RunTo(step, step);
    Machine ends = stream, goes_on = stream;
    ends.read = goes_on.read = {};
    ends.Finish(step);
    goes_on.RunTo(step + far_, step + far_);
    for (const PageId id : stream.Held()) {
      EXPECT_TRUE(ends.read.contains(id) || goes_on.read.contains(id))
          << "frame " << id.index << " of node " << id.value << " before step " << step;
    }
  }
}

TEST_P(ScheduleTest, LookaheadIsHowFarLaterLatentsReach) {
  // The latents after `latent` that a clip needs for its frames to be those of a long clip.
  const auto reach = [&](int latent) {
    const Tokens& longest = Whole(latent + 2 * far_);
    const int64_t end = clock_.FirstFrameOf(latent + 1);
    int later = far_;
    while (later > 0 && std::equal(&longest[0], &longest[end], Whole(latent + later).begin()))
      --later;
    return later;
  };
  for (int latent = 0; latent < far_; ++latent) {
    EXPECT_LE(reach(latent), clock_.FlushSteps(latent + 1));
    EXPECT_LE(clock_.FlushSteps(latent + 1), schedule_.lookahead());
  }
  EXPECT_EQ(reach(far_), clock_.FlushSteps(far_ + 1));
}

TEST_P(ScheduleTest, HistoryIsHowFarEarlierLatentsReach) {
  int64_t reach = 0;
  for (int wanted = 0; wanted < schedule_.history() + far_; ++wanted) {
    const int64_t first = clock_.FramesOf({clock_.StepOf(clock_.FirstFrameOf(wanted))}).begin;
    for (const int length : {wanted + 1, wanted + far_}) {
      const auto frames = std::span(Whole(length)).subspan(first);
      reach = std::max(reach, wanted - std::ranges::min(frames, {}, &Token::oldest).oldest);
    }
  }
  // Tiles reach further only through rounding, which tokens lack.
  EXPECT_TRUE(HasTiles() ? schedule_.history() >= reach : schedule_.history() == reach)
      << schedule_.history() << " against " << reach;
}

TEST_P(ScheduleTest, AResumedClipIsRightWhateverItsPagesHeld) {
  const int history = schedule_.history();
  for (const int wanted : {1, history, history + 1, history + 2, history + far_}) {
    const int64_t first = clock_.FirstFrameOf(wanted);
    for (const int length : {wanted + 1, wanted + schedule_.lookahead() + 2}) {
      Machine machine(schedule_, std::max(0, wanted - history), first);
      machine.Finish(length);
      ExpectFrames(machine, first, length);
    }
  }
}

TEST_P(ScheduleTest, AClipParkedAtAnyStepOfItsEndWakesRight) {
  const int64_t depth = std::ssize(schedule_.replay_work()) - 1;
  for (const int64_t length : {int64_t{2}, depth + 2}) {
    for (int64_t step = length - 1; step < length + clock_.FlushSteps(length); ++step) {
      const int64_t first = clock_.FramesOf({step}).begin;
      Machine machine(schedule_, std::max<int64_t>(0, step - depth), first);
      machine.Finish(length);
      ExpectFrames(machine, first, length);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Seed, ScheduleTest,
                         testing::Range(0, RandomGraph::kFirstTransformer + 16));

}  // namespace
}  // namespace vaestream
