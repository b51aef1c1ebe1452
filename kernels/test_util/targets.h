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
#include "kernels/sets/gpu.h"
#include "kernels/sets/resolver.h"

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
  SetId set;
  DType precision;
  bool int8 = false;
  bool all_winograd = false;  // Even where it loses, so that narrow models exercise it.

  OperatorRequest request() const { return {set, precision, int8}; }
  FormRule forms() const {
    return all_winograd ? FormRule{.least_winograd_width = 1} : Must(ResolveHere(request())).forms;
  }
  std::string_view precision_flag() const { return int8 ? "int8" : Name(precision); }
  std::string name() const {
    return absl::StrCat(Name(set), "_", precision_flag(), all_winograd ? "_winograd" : "");
  }
  friend void PrintTo(const Target& target, std::ostream* out) { *out << target.name(); }
};

inline std::vector<Target> GpuTargets() {
  return {{SetId::kCuda, DType::kFp16},
          {SetId::kCuda, DType::kBf16},
          {SetId::kCuda, DType::kFp32},
          {SetId::kSm90, DType::kFp16},
          {SetId::kSm90, DType::kBf16}};
}

// Skips where the target cannot run.
class TargetTest : public testing::TestWithParam<Target> {
 protected:
  void SetUp() override {
    if (!on_gpu()) return;
    const absl::Status status = Resolve(ProbeGpu(), GetParam().request()).status();
    if (!status.ok()) GTEST_SKIP() << status.message();
  }

  static bool on_gpu() { return GetParam().set != SetId::kCpu; }
};

}  // namespace vaestream

// Instances whose prefix starts with Gpu run in the test's `_gpu` target.
#define VAESTREAM_ON_TARGETS(prefix, suite, ...)                                               \
  INSTANTIATE_TEST_SUITE_P(prefix, suite, testing::ValuesIn(std::vector<Target>(__VA_ARGS__)), \
                           testing::PrintToStringParamName())

#define VAESTREAM_ON_GPU_TARGETS(suite) VAESTREAM_ON_TARGETS(Gpu, suite, GpuTargets())

#define VAESTREAM_ON_ALL_TARGETS(suite)                                  \
  VAESTREAM_ON_TARGETS(Cpu, suite, {Target{SetId::kCpu, DType::kFp32}}); \
  VAESTREAM_ON_GPU_TARGETS(suite)

#define VAESTREAM_ON_WINOGRAD_TARGETS(suite)                                                  \
  VAESTREAM_ON_TARGETS(CpuWinograd, suite, {Target{SetId::kCpu, DType::kFp32, false, true}}); \
  VAESTREAM_ON_TARGETS(GpuWinograd, suite,                                                    \
                       {Target{SetId::kCuda, DType::kFp16, false, true},                      \
                        Target{SetId::kSm90, DType::kFp16, false, true}})

#define VAESTREAM_ON_HOPPER_INT8(suite) \
  VAESTREAM_ON_TARGETS(GpuInt8, suite, {Target{SetId::kSm90, DType::kFp16, true}})

#define VAESTREAM_ON_INT8_TARGETS(suite)                                           \
  VAESTREAM_ON_TARGETS(CpuInt8, suite, {Target{SetId::kCpu, DType::kFp32, true}}); \
  VAESTREAM_ON_HOPPER_INT8(suite)

#endif  // VAESTREAM_KERNELS_TEST_UTIL_TARGETS_H_
