// Which set gets each node, in which form, and which graphs are refused.
#include "decoder/graph/lowering.h"

#include <functional>

#include "decoder/graph/model.h"
#include "kernels/test_util/fusions.h"
#include "kernels/test_util/targets.h"

namespace vaestream {
namespace {

using testing::ElementsAre;

// Each operator reads the one before.
Graph Sequence(int width, const std::vector<Op>& ops) {
  Graph graph;
  CHECK_OK(graph.Append("latents", Input{width}, {}));
  for (const Op& op : ops) CHECK_OK(graph.Append(Describe(op), op, {graph.size() - 1}));
  return graph;
}

// A block of `width` that has `frames` to a step.
Graph Block(int width, int frames, Window window = kCausal3x3x3) {
  std::vector<Op> ops = {Shuffle{width, width, frames, 2, frames * 4}};
  if (frames > 1) ops.emplace_back(DropFrames{frames - 1});
  ops.insert(ops.end(), {Conv{width, width}, Norm{}, Silu{}, Conv{width, width, window},
                         Conv{width, 8}, Pixels{}});
  return Sequence(width, ops);
}

std::vector<std::string> Layers(const Graph& graph, const OperatorSets& sets,
                                const LoweringOptions& options = {}) {
  std::vector<std::string> layers;
  for (const Layer& layer : Must(Lower(Clock(graph), sets, options))) {
    layers.push_back(absl::StrCat(layer.set->name(), ": ", Describe(layer.fused)));
  }
  return layers;
}

Form FormOf(const Graph& graph, const Target& target = CpuTarget()) {
  const OperatorSets sets = target.Open();
  const std::vector<Layer> layers = Must(Lower(Clock(graph), sets));
  const auto reader = std::ranges::find_if(
      layers, [](const Layer& layer) { return layer.fused.window(0).time_taps() > 1; });
  CHECK(reader != layers.begin() && reader != layers.end());
  EXPECT_EQ(std::prev(reader)->fused.parts.back().form, reader->fused.parts.front().form);
  return reader->fused.parts.front().form;
}

TEST(LoweringTest, WinogradIsForWideCausalLayersOfSeveralFrames) {
  EXPECT_EQ(FormOf(Block(96, 8)), Form::kWinograd4);
  EXPECT_EQ(FormOf(Block(96, 4)), Form::kWinograd4);
  EXPECT_EQ(FormOf(Block(96, 2)), Form::kWinograd2);
  EXPECT_EQ(FormOf(Block(96, 1)), Form::kPlain);
  EXPECT_EQ(FormOf(Block(88, 4)), Form::kPlain);
  EXPECT_EQ(FormOf(Block(2048, 4)), Form::kPlain);
  EXPECT_EQ(FormOf(Block(96, 4, {.past = 1, .future = 1, .halo = 1})), Form::kPlain);
}

TEST(LoweringTest, BandsNestInTilesWhereThoseFitAndOtherwiseServeAnyWindowInTime) {
  const auto form = [](const Graph& graph) {
    return FormOf(graph, {"cpu", Precision::kFp32, Target::kBands});
  };
  EXPECT_EQ(form(Block(16, 4)), Form::kNested4x4);
  EXPECT_EQ(form(Block(1024, 2)), Form::kNested2x4);
  EXPECT_EQ(form(Block(1024, 4)), Form::kPlain);
  EXPECT_EQ(form(Block(16, 1)), Form::kBands);
  EXPECT_EQ(form(Block(16, 8, {1, 1, 1, Padding::kRepeat})), Form::kBands);
  EXPECT_EQ(form(Block(16, 8, {1, 1, 1, Padding::kRepeat, Padding::kReflect})), Form::kPlain);
}

TEST(LoweringTest, Int8IsForWidthsThatCanBeRotated) {
  EXPECT_EQ(FormOf(Block(96, 4), {"cpu", Precision::kInt8}), Form::kInt8);
  EXPECT_EQ(FormOf(Block(72, 4), {"cpu", Precision::kInt8}), Form::kPlain);
}

class TwoSetsTest : public testing::Test {
 protected:
  void Open(AlteredSet::Changes first) {
    first.name = "first";
    sets_ = CpuSetWith(std::move(first));
    sets_.push_back(std::move(CpuTarget().Open().front()));
  }

  static bool HasTaps(const Fused& fused) { return fused.window(0).time_taps() > 1; }

  const Graph graph_ = Block(8, 1);
  OperatorSets sets_;
};

TEST_F(TwoSetsTest, WhatOneSetDeclinesGoesToTheNext) {
  Open({.declines = HasTaps});
  EXPECT_THAT(Layers(graph_, sets_),
              ElementsAre("first: up2 conv1x1x1 8>8 norm_silu", "cpu: conv3x3x3 8>8 raw",
                          "first: conv1x1x1 8>8 pixels"));
}

TEST_F(TwoSetsTest, ASetFusesOnlyWhatItCanRun) {
  Open({.declines = [](const Fused& fused) { return fused.parts.size() > 2; }});
  EXPECT_EQ(Layers(graph_, sets_).size(), graph_.size() - 1);
}

TEST_F(TwoSetsTest, OnlyALayerThatFailsItsCheckMoves) {
  Open({});
  const auto passes = [](OperatorSet& set, const Fused& fused) {
    return set.name() == "cpu" || !HasTaps(fused);
  };
  EXPECT_THAT(Layers(graph_, sets_, {.passes = passes}),
              ElementsAre(HasSubstr("first"), HasSubstr("cpu"), HasSubstr("first")));
  sets_.pop_back();
  EXPECT_THAT(Lower(Clock(graph_), sets_, {.passes = passes}),
              Fails(absl::StatusCode::kUnimplemented, "working kernel for conv3x3x3"));
}

TEST(ValidationTest, AGraphThatBreaksTheProtocolIsRefused) {
  const Shuffle up = Shuffle::Nearest(8, 2);
  EXPECT_THAT(ValidateDecoder(Sequence(8, {up, Pixels{}})), IsOk());
  EXPECT_THAT(ValidateDecoder(Sequence(8, {up})), Invalid("end in pixels"));
  EXPECT_THAT(ValidateDecoder(Sequence(8, {Pixels{}})), Invalid("even size"));
  EXPECT_THAT(ValidateDecoder(Sequence(8, {Shuffle{8, 8, 2, 2, 8}, Pixels{}})),
              Invalid("first latent gives 2 frames"));
  Graph forked = Sequence(8, {up, Silu{}});
  CHECK_OK(forked.Append("pixels", Pixels{}, {1}));
  EXPECT_THAT(ValidateDecoder(forked), Invalid("nothing reads silu"));
}

TEST(ValidationTest, ANodeThatDoesNotFitItsInputsIsNamed) {
  Graph graph = Sequence(8, {Shuffle::Nearest(8, 2)});
  EXPECT_THAT(graph.Append("wide", Conv{16, 8}, {0}), Invalid("wide", "8 channels"));
  EXPECT_THAT(graph.Append("sum", Add{}, {0, 1}), Invalid("sum"));
  EXPECT_THAT(graph.Append("lone", Add{}, {0}), Invalid("lone", "2 inputs"));
  EXPECT_THAT(graph.Append("early", Silu{}, {2}), Invalid("early", "not made before"));
  EXPECT_THAT(graph.Append("cut", DropFrames{2}, {0}), Invalid("cut", "from 1 to 1"));
}

}  // namespace
}  // namespace vaestream
