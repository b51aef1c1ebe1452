// The resolver, and the self-check's choice among sets.
#include "kernels/sets/backend.h"

#include "kernels/test_util/fusions.h"
#include "kernels/test_util/targets.h"

namespace vaestream {
namespace {

using absl::StatusCode;
using testing::ElementsAre;
using enum Precision;

const absl::Status kNoGpu = absl::NotFoundError("no NVIDIA driver is installed");

GpuFacts H100() { return {"H100", {9, 0}}; }
GpuFacts A100() { return {"A100", {8, 0}}; }

// Each set that is chosen, as "name precision".
std::vector<std::string> Chosen(const absl::StatusOr<GpuFacts>& gpu, const OperatorRequest& request,
                                std::span<const SetEntry> registry = RegisteredSets()) {
  std::vector<std::string> names;
  for (const auto& [entry, precision] : Must(Resolve(gpu, request, registry)).sets) {
    names.push_back(absl::StrCat(entry->name, " ", Name(precision)));
  }
  return names;
}

auto Refused(const std::string& words) { return Fails(StatusCode::kFailedPrecondition, words); }

TEST(ResolverTest, ChoosesByComputeCapability) {
  for (const auto& [major, minor] : {std::pair(8, 0), {8, 6}, {8, 9}, {9, 1}, {10, 0}, {12, 0}}) {
    EXPECT_THAT(Chosen(GpuFacts{"G", {major, minor}}, {}), ElementsAre("cuda fp16", "cpu fp32"));
  }
}

TEST(ResolverTest, HopperGetsItsOwnSetInSixteenBits) {
  EXPECT_THAT(Chosen(H100(), {}), ElementsAre("sm90 fp16", "cuda fp16", "cpu fp32"));
  EXPECT_THAT(Chosen(H100(), {"sm90", kBf16}), ElementsAre("sm90 bf16", "cuda bf16"));
  EXPECT_THAT(Chosen(H100(), {"cuda"}), ElementsAre("cuda fp16"));
  EXPECT_THAT(Chosen(H100(), {.precision = kFp32}), ElementsAre("cuda fp32", "cpu fp32"));
  EXPECT_THAT(Resolve(H100(), {"sm90", kFp32}), Refused("fp16 or bf16"));
}

TEST(ResolverTest, SaysWhyItChoseTheCpu) {
  const GpuFacts t4 = {"T4", {7, 5}};
  EXPECT_THAT(Chosen(t4, {}), ElementsAre("cpu fp32"));
  EXPECT_EQ(Must(Resolve(t4, {})).reason,
            "T4 has compute capability 7.5, and 8.0 is the least supported");
  EXPECT_THAT(Chosen(kNoGpu, {}), ElementsAre("cpu fp32"));
  EXPECT_EQ(Must(Resolve(kNoGpu, {})).reason, kNoGpu.message());
}

TEST(ResolverTest, WhatIsAskedForIsNeverReplaced) {
  EXPECT_THAT(Chosen(A100(), {"cuda"}), ElementsAre("cuda fp16"));
  EXPECT_THAT(Chosen(A100(), {"cpu"}), ElementsAre("cpu fp32"));
  EXPECT_THAT(Chosen(A100(), {.precision = kBf16}), ElementsAre("cuda bf16"));
  EXPECT_THAT(Resolve(A100(), {"sm90"}), Refused("compute capability 9.0"));
  EXPECT_THAT(Resolve(kNoGpu, {"cuda"}), Refused("no NVIDIA driver"));
  EXPECT_THAT(Resolve(A100(), {"cpu", kFp16}), Refused("fp16 needs a GPU"));
  EXPECT_THAT(Resolve(A100(), {"tpu"}), Invalid("no operator set is called tpu"));
}

TEST(ResolverTest, Int8NeedsHopperOrIsEmulatedOnRequest) {
  EXPECT_THAT(Chosen(H100(), {.precision = kInt8}), ElementsAre("sm90 int8", "cuda fp16"));
  EXPECT_THAT(Chosen(kNoGpu, {"cpu", kInt8}), ElementsAre("cpu int8"));
  const auto refused = Refused("int8 needs the sm90 operators, on compute capability 9.0");
  EXPECT_THAT(Resolve(H100(), {"cuda", kInt8}), refused);
  EXPECT_THAT(Resolve(A100(), {.precision = kInt8}), refused);
  EXPECT_THAT(Resolve(kNoGpu, {.precision = kInt8}), refused);
}

TEST(ResolverTest, ANewSetIsOneEntry) {
  std::vector<SetEntry> registry = {{"sm100", {{10, 0}}, {{10, 3}}, {kFp16, kInt8}}};
  registry.insert(registry.end(), RegisteredSets().begin(), RegisteredSets().end());
  const GpuFacts b200 = {"B200", {10, 0}};
  EXPECT_THAT(Chosen(b200, {}, registry), ElementsAre("sm100 fp16", "cuda fp16", "cpu fp32"));
  EXPECT_THAT(Chosen(b200, {.precision = kInt8}, registry), ElementsAre("sm100 int8", "cuda fp16"));
  EXPECT_THAT(Chosen(b200, {.precision = kBf16}, registry), ElementsAre("cuda bf16"));
  EXPECT_THAT(Chosen(H100(), {}, registry), ElementsAre("sm90 fp16", "cuda fp16", "cpu fp32"));
  EXPECT_THAT(Resolve(H100(), {"sm100"}, registry), Refused("capability 10.0 to 10.3"));
}

class SelfCheckTest : public testing::Test {
 protected:
  // Chooses between an altered CPU set and a sound one on another device.
  absl::StatusOr<std::shared_ptr<Backend>> Choose(AlteredSet::Changes changes, bool forced) const {
    changes.name = "faulty";
    OperatorSets sets = CpuTarget().Open();
    sets.front() = std::make_unique<AlteredSet>(std::move(sets.front()), std::move(changes));
    sets.push_back(std::move(CpuTarget().Open().front()));
    return Backend::Choose(std::move(sets), forced, [&](Backend& backend) -> absl::Status {
      for (int again = 0; again < 2; ++again) {
        ASSIGN_OR_RETURN(const bool passes, backend.Passes(*backend.sets().front(), causal_));
        if (!passes && again == 1) return absl::InternalError("no kernel is left");
      }
      return absl::OkStatus();
    });
  }

  static AlteredSet::Changes ScaledFilter(float factor) {
    return {.spoil = [=](const Fused&, std::span<Weights> weights) {
      for (float& weight : weights[1].filter) weight *= factor;
    }};
  }

  const Fused causal_ = Chain(8).Convolve(8, kCausal3x3x3);
};

TEST_F(SelfCheckTest, SoundKernelsAreKept) {
  const auto backend = Must(Choose({}, /*forced=*/false));
  EXPECT_EQ(backend->name(), "faulty");
  EXPECT_EQ(backend->fallbacks(), 0);
}

TEST_F(SelfCheckTest, AWrongKernelIsCountedOnceAndTheNextDeviceIsTried) {
  // The second is within rounding, and only the bit-for-bit pass can see it.
  for (const float factor : {1.01F, 1.000001F}) {
    const auto backend = Must(Choose(ScaledFilter(factor), /*forced=*/false));
    EXPECT_EQ(backend->name(), "cpu");
    EXPECT_EQ(backend->fallbacks(), 1);
  }
}

TEST_F(SelfCheckTest, AForcedSetFailsStartUp) {
  EXPECT_THAT(Choose(ScaledFilter(2), /*forced=*/true),
              Fails(StatusCode::kInternal, "conv3x3x3 8>8 raw failed its self-check"));
}

TEST_F(SelfCheckTest, AStrayWriteIsFoundInAKernelThatSmallFramesWouldNotChoose) {
  const auto scribble = [](const Job& job, int copy) {
    if (copy == 2) static_cast<float*>(job.outputs[0][0])[-1] = 0;
    return absl::OkStatus();
  };
  EXPECT_THAT(Choose({.copies = 2, .after_run = scribble}, /*forced=*/true), IsOk());
  EXPECT_THAT(Choose({.copies = 3, .after_run = scribble}, /*forced=*/true),
              Fails(StatusCode::kInternal, "wrote before a buffer"));
}

}  // namespace
}  // namespace vaestream
