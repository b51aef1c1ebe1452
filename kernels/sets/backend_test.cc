// The resolver, and the self-check's choice among sets.
#include "kernels/sets/backend.h"

#include "kernels/sets/cpu/cpu_set.h"
#include "kernels/test_util/faulty_set.h"
#include "kernels/test_util/targets.h"

namespace vaestream {
namespace {

using absl::StatusCode;
using testing::ElementsAre;

const absl::Status kNoGpu = absl::NotFoundError("no NVIDIA driver is installed");

TEST(ResolverTest, ChoosesByComputeCapability) {
  for (const auto& [major, minor] : {std::pair(8, 0), {8, 6}, {8, 9}, {9, 1}, {10, 0}, {12, 0}}) {
    const Resolution resolution = Must(Resolve(GpuFacts{"G", major, minor}, {}));
    EXPECT_THAT(resolution.sets, ElementsAre(SetId::kCuda, SetId::kCpu)) << major << "." << minor;
    EXPECT_EQ(resolution.gpu_precision, DType::kFp16);
  }
}

TEST(ResolverTest, HopperGetsItsOwnSetInSixteenBits) {
  const GpuFacts h100 = {"H100", 9, 0};
  EXPECT_THAT(Must(Resolve(h100, {})).sets, ElementsAre(SetId::kSm90, SetId::kCuda, SetId::kCpu));
  EXPECT_THAT(Must(Resolve(h100, {SetId::kSm90, DType::kBf16})).sets,
              ElementsAre(SetId::kSm90, SetId::kCuda));
  EXPECT_THAT(Must(Resolve(h100, {.set = SetId::kCuda})).sets, ElementsAre(SetId::kCuda));
  EXPECT_THAT(Must(Resolve(h100, {.precision = DType::kFp32})).sets,
              ElementsAre(SetId::kCuda, SetId::kCpu));
  EXPECT_THAT(Resolve(h100, {SetId::kSm90, DType::kFp32}),
              Fails(StatusCode::kFailedPrecondition, "fp16 or bf16"));
}

TEST(ResolverTest, SaysWhyItChoseTheCpu) {
  const Resolution old = Must(Resolve(GpuFacts{"T4", 7, 5}, {}));
  EXPECT_THAT(old.sets, ElementsAre(SetId::kCpu));
  EXPECT_THAT(old.reason, HasSubstr("T4 has compute capability 7.5"));
  const Resolution none = Must(Resolve(kNoGpu, {}));
  EXPECT_THAT(none.sets, ElementsAre(SetId::kCpu));
  EXPECT_EQ(none.reason, kNoGpu.message());
}

TEST(ResolverTest, WhatIsAskedForIsNeverReplaced) {
  const GpuFacts a100 = {"A100", 8, 0};
  EXPECT_THAT(Must(Resolve(a100, {.set = SetId::kCuda})).sets, ElementsAre(SetId::kCuda));
  EXPECT_THAT(Must(Resolve(a100, {.set = SetId::kCpu})).sets, ElementsAre(SetId::kCpu));
  EXPECT_THAT(Must(Resolve(a100, {.precision = DType::kBf16})).sets, ElementsAre(SetId::kCuda));
  EXPECT_THAT(Resolve(a100, {.set = SetId::kSm90}), Fails(StatusCode::kFailedPrecondition));
  EXPECT_THAT(Resolve(kNoGpu, {.set = SetId::kCuda}),
              Fails(StatusCode::kFailedPrecondition, "no NVIDIA driver"));
  EXPECT_THAT(Resolve(a100, {SetId::kCpu, DType::kFp16}),
              Fails(StatusCode::kFailedPrecondition, "fp16 needs a GPU"));
}

TEST(ResolverTest, Int8NeedsHopperOrIsEmulatedOnRequest) {
  const GpuFacts h100 = {"H100", 9, 0};
  EXPECT_THAT(Must(Resolve(h100, {.int8 = true})).sets, ElementsAre(SetId::kSm90, SetId::kCuda));
  EXPECT_TRUE(Must(Resolve(kNoGpu, {.set = SetId::kCpu, .int8 = true})).forms.int8);
  const auto refused = Fails(StatusCode::kFailedPrecondition, "int8 needs the sm90");
  EXPECT_THAT(Resolve(h100, {.set = SetId::kCuda, .int8 = true}), refused);
  EXPECT_THAT(Resolve(GpuFacts{"A100", 8, 0}, {.int8 = true}), refused);
  EXPECT_THAT(Resolve(kNoGpu, {.int8 = true}), refused);
}

TEST(ResolverTest, WinogradIsForWideLayersOfSeveralFramesAndNotForBf16) {
  const auto form = [](OperatorRequest request, int width, int frames) {
    return Must(Resolve(GpuFacts{"H100", 9, 0}, request))
        .forms.For({.in_channels = width, .out_channels = width, .time_taps = 3, .space_taps = 3},
                   frames);
  };
  EXPECT_EQ(form({}, 192, 4), Form::kWinograd4);
  EXPECT_EQ(form({}, 384, 2), Form::kWinograd2);
  EXPECT_EQ(form({}, 384, 1), Form::kPlain);
  EXPECT_EQ(form({}, 96, 4), Form::kPlain);
  EXPECT_EQ(form({}, 2048, 4), Form::kPlain);
  EXPECT_EQ(form({.set = SetId::kCuda}, 96, 4), Form::kWinograd4);
  EXPECT_EQ(form({.precision = DType::kBf16}, 192, 4), Form::kPlain);
  EXPECT_EQ(form({.int8 = true}, 96, 4), Form::kInt8);
  EXPECT_EQ(form({.int8 = true}, 72, 4), Form::kPlain);
}

class SelfCheckTest : public testing::Test {
 protected:
  static constexpr OpSpec kCausal = {
      .in_channels = 8, .out_channels = 8, .time_taps = 3, .space_taps = 3, .raw = true};
  static constexpr OpSpec kPointwise = {.in_channels = 8, .out_channels = 8, .raw = true};

  // A faulty set, then a sound one on the same device or on another.
  static absl::StatusOr<std::unique_ptr<Backend>> Create(FaultySet::Faults faults, bool forced,
                                                         bool same_device = true) {
    const std::shared_ptr<OperatorSet> cpu = OpenCpuSet();
    std::vector<std::unique_ptr<OperatorSet>> sets;
    sets.push_back(std::make_unique<FaultySet>(cpu, std::move(faults)));
    sets.push_back(same_device ? std::make_unique<FaultySet>(cpu, FaultySet::Faults{})
                               : OpenCpuSet());
    return Backend::FromSets(std::move(sets), {{kPointwise, kCausal}}, forced);
  }

  static FaultySet::Faults ScaledCausalFilter(float factor) {
    return {.spoil = [=](const OpSpec& spec, OpWeights& weights) {
      for (float& weight : weights.filter) weight *= spec == kCausal ? factor : 1;
    }};
  }

  static bool Split(const Backend& backend) {
    return &backend.SetFor(kCausal) != &backend.SetFor(kPointwise);
  }
};

TEST_F(SelfCheckTest, SoundKernelsAreKept) {
  const auto backend = Must(Create({}, /*forced=*/false));
  EXPECT_FALSE(Split(*backend));
  EXPECT_EQ(backend->fallbacks(), 0);
}

TEST_F(SelfCheckTest, AWrongKernelAloneIsReplacedAndCounted) {
  // The second is within rounding, and only the bit-for-bit pass can see it.
  for (const float factor : {1.01F, 1.000001F}) {
    const auto backend = Must(Create(ScaledCausalFilter(factor), /*forced=*/false));
    EXPECT_TRUE(Split(*backend));
    EXPECT_EQ(backend->fallbacks(), 1);
  }
}

TEST_F(SelfCheckTest, ADeclinedShapeIsNoFailure) {
  const auto backend = Must(
      Create({.declines = [](const OpSpec& spec) { return spec == kCausal; }}, /*forced=*/true));
  EXPECT_TRUE(Split(*backend));
  EXPECT_EQ(backend->fallbacks(), 0);
}

TEST_F(SelfCheckTest, EveryLayerMovesIfTheNextSetIsOnAnotherDevice) {
  const auto backend = Must(Create(ScaledCausalFilter(2), /*forced=*/false, /*same_device=*/false));
  EXPECT_EQ(backend->name(), "cpu");
  EXPECT_FALSE(Split(*backend));
  EXPECT_EQ(backend->fallbacks(), 1);
}

TEST_F(SelfCheckTest, AForcedSetFailsStartUp) {
  EXPECT_THAT(Create(ScaledCausalFilter(2), /*forced=*/true),
              Fails(StatusCode::kInternal, "conv3x3x3 8>8 raw failed its self-check"));
}

TEST_F(SelfCheckTest, AStrayWriteIsFound) {
  const auto scribble = [](const Job& job) {
    static_cast<float*>(job.raw[0])[-1] = 0;
    return absl::OkStatus();
  };
  EXPECT_THAT(Create({.after_run = scribble}, /*forced=*/true),
              Fails(StatusCode::kInternal, "wrote before a buffer"));
}

}  // namespace
}  // namespace vaestream
