#include "cli/version.h"

#include <dlfcn.h>

#include "absl/strings/str_cat.h"
#include "google/protobuf/runtime_version.h"
#include "grpcpp/version_info.h"
#include "kernels/sets/cuda/library_search.h"

namespace vaestream::cli {

// In the generated build_facts.cc.
extern const char kCommit[];
extern const int kCudaVersion;  // 0 in a build for the CPU alone.

namespace {

// By name, since the headers of oneDNN are for kernels/ alone.
template <typename Function>
Function* Find(const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_DEFAULT, name));
}

std::string Dotted(size_t major, size_t minor, size_t patch) {
  return absl::StrCat(major, ".", minor, ".", patch);
}

}  // namespace

std::string OwnVersionText() {
  std::string text = absl::StrCat("vaestream ", kCommit);
  const auto add = [&](const char* name, const std::string& version) {
    absl::StrAppend(&text, "\n", name, " ", version);
  };
  add("gRPC", GRPC_CPP_VERSION_STRING);
  add("protobuf", Dotted(PROTOBUF_VERSION / 1'000'000, PROTOBUF_VERSION / 1000 % 1000,
                         PROTOBUF_VERSION % 1000));
  constexpr int kOpensslVersionString = 6;
  if (const auto get = Find<const char*(int)>("OpenSSL_version")) {
    add("OpenSSL", get(kOpensslVersionString));
  }
  // Its answer is a struct that begins with the three numbers.
  if (const auto get = Find<const int*()>("dnnl_version")) {
    add("oneDNN", Dotted(get()[0], get()[1], get()[2]));
  }
  if (kCudaVersion == 0) return text + "\nCUDA not built";
  add("CUDA", absl::StrCat(kCudaVersion / 1000, ".", kCudaVersion / 10 % 100));
  return text;
}

std::string VersionText() {
  std::string text = OwnVersionText();
  if (kCudaVersion == 0) return text;
  const absl::StatusOr<cuda::NvidiaLibraries> nvidia = cuda::OpenNvidiaLibraries();
  if (!nvidia.ok()) return absl::StrCat(text, "\ncuDNN not usable: ", nvidia.status().message());
  return absl::StrCat(text, "\ncuDNN ", nvidia->cudnn.version, "\ncuBLAS ", nvidia->cublas.version);
}

}  // namespace vaestream::cli
