// Runs a test suite on every operator set, in each of its precisions.
#ifndef VAESTREAM_KERNELS_TEST_UTIL_TARGETS_H_
#define VAESTREAM_KERNELS_TEST_UTIL_TARGETS_H_

#include <ostream>
#include <string>
#include <vector>

#include "absl/log/check.h"
#include "absl/status/status_matchers.h"
#include "absl/strings/str_cat.h"
#include "formats/test_util.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "kernels/sets/backend.h"
#include "kernels/test_util/altered_set.h"

namespace vaestream {

using absl_testing::IsOk;
using test_util::Fails;
using test_util::Invalid;
using testing::HasSubstr;

// For set-up, where a test has nothing to say about a failure but its cause.
template <typename T>
T Must(absl::StatusOr<T> result) {
  CHECK_OK(result);
  return *std::move(result);
}

struct Target {
  std::string set;
  Precision precision;
  // The last two take those forms even where they lose, so that narrow models exercise them.
  enum Forms : uint8_t { kOwn, kTiles, kBands } forms = kOwn;

  bool on_gpu() const { return set != kCpuSet; }
  bool int8() const { return precision == Precision::kInt8; }
  DType dtype() const { return on_gpu() ? GpuDType(precision) : DType::kFp32; }
  OperatorRequest request() const { return {set, precision}; }

  OperatorSets Open() const {
    OperatorSets sets = Must(OpenSets(Must(ResolveHere(request()))));
    for (std::unique_ptr<OperatorSet>& one : sets) {
      if (forms == kOwn) continue;
      one = std::make_unique<AlteredSet>(
          std::move(one),
          AlteredSet::Changes{.form = forms == kTiles ? TilesAtAnyWidth : BandsAtAnyWidth});
    }
    return sets;
  }

  // Kernels are checked as decoders ask for them, and a failure is an error.
  std::shared_ptr<Backend> OpenBackend() const {
    return Must(
        Backend::Choose(Open(), /*forced=*/true, [](Backend&) { return absl::OkStatus(); }));
  }

  std::string name() const {
    constexpr const char* kSuffixes[] = {"", "_tiles", "_bands"};
    return absl::StrCat(set, "_", Name(precision), kSuffixes[forms]);
  }
  friend void PrintTo(const Target& target, std::ostream* out) { *out << target.name(); }
};

inline Target CpuTarget() { return {"cpu", Precision::kFp32}; }

inline OperatorSets CpuSetWith(AlteredSet::Changes changes) {
  OperatorSets sets = CpuTarget().Open();
  sets[0] = std::make_unique<AlteredSet>(std::move(sets[0]), std::move(changes));
  return sets;
}

// Every registered GPU set, in each precision that is exact or in int8.
inline std::vector<Target> GpuTargets(bool int8 = false) {
  std::vector<Target> targets;
  for (const SetEntry& entry : RegisteredSets()) {
    for (const Precision precision : entry.precisions) {
      const Target target = {std::string(entry.name), precision};
      if (entry.on_gpu() && target.int8() == int8) targets.push_back(target);
    }
  }
  return targets;
}

inline std::vector<Target> GpuWinogradTargets() {
  std::vector<Target> targets;
  for (const Target& one : GpuTargets()) {
    if (one.precision != Precision::kFp16) continue;
    for (const auto forms : {Target::kTiles, Target::kBands}) {
      targets.push_back({one.set, one.precision, forms});
    }
  }
  return targets;
}

// Skips where the target cannot run.
class TargetTest : public testing::TestWithParam<Target> {
 protected:
  void SetUp() override {
    if (!on_gpu()) return;
    const absl::Status status = ResolveHere(GetParam().request()).status();
    if (!status.ok()) GTEST_SKIP() << status.message();
  }

  static bool on_gpu() { return GetParam().on_gpu(); }
};

}  // namespace vaestream

// Instances whose prefix starts with Gpu run in the test's `_gpu` target.
#define VAESTREAM_ON_TARGETS(prefix, suite, ...)                                               \
  INSTANTIATE_TEST_SUITE_P(prefix, suite, testing::ValuesIn(std::vector<Target>(__VA_ARGS__)), \
                           testing::PrintToStringParamName())

#define VAESTREAM_ON_GPU_TARGETS(suite) VAESTREAM_ON_TARGETS(Gpu, suite, GpuTargets())

#define VAESTREAM_ON_ALL_TARGETS(suite)            \
  VAESTREAM_ON_TARGETS(Cpu, suite, {CpuTarget()}); \
  VAESTREAM_ON_GPU_TARGETS(suite)

#define VAESTREAM_ON_CPU_WINOGRAD(suite)                                 \
  VAESTREAM_ON_TARGETS(CpuWinograd, suite,                               \
                       {Target{"cpu", Precision::kFp32, Target::kTiles}, \
                        Target{"cpu", Precision::kFp32, Target::kBands}})

#define VAESTREAM_ON_WINOGRAD_TARGETS(suite) \
  VAESTREAM_ON_CPU_WINOGRAD(suite);          \
  VAESTREAM_ON_TARGETS(GpuWinograd, suite, GpuWinogradTargets())

#define VAESTREAM_ON_GPU_INT8(suite) VAESTREAM_ON_TARGETS(GpuInt8, suite, GpuTargets(true))

#define VAESTREAM_ON_INT8_TARGETS(suite)                                   \
  VAESTREAM_ON_TARGETS(CpuInt8, suite, {Target{"cpu", Precision::kInt8}}); \
  VAESTREAM_ON_GPU_INT8(suite)

#endif  // VAESTREAM_KERNELS_TEST_UTIL_TARGETS_H_
