#include "kernels/sets/cuda/library_search.h"

#include <dlfcn.h>
#include <unistd.h>

#include <cstdlib>
#include <string_view>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"

namespace vaestream::cuda {
namespace {

// The oldest that the GPU tests have run on.
constexpr size_t kLeastCudnn = 91400;

std::string_view Variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

// What to put before a library's name, in order. The empty prefix leaves it to the loader.
std::vector<std::string> Prefixes() {
  std::vector<std::string> prefixes;
  for (const std::string_view root :
       absl::StrSplit(Variable("VAESTREAM_NVIDIA_PATH"), ':', absl::SkipEmpty())) {
    for (const char* folder :
         {"/", "/nvidia/cudnn/lib/", "/nvidia/cublas/lib/", "/nvidia/cu13/lib/", "/torch/lib/"}) {
      prefixes.push_back(absl::StrCat(root, folder));
    }
  }
  prefixes.emplace_back("");
  if (const std::string_view home = Variable("CUDA_HOME"); !home.empty()) {
    prefixes.push_back(absl::StrCat(home, "/lib64/"));
  }
  prefixes.emplace_back("/usr/local/cuda/lib64/");
  return prefixes;
}

// NOT_FOUND if there is no such file. It opens only the first, since two versions of cuDNN in one
// process would share their sub-libraries.
absl::StatusOr<void*> Open(const std::string& name) {
  for (const std::string& prefix : Prefixes()) {
    const std::string path = prefix + name;
    if (!prefix.empty() && access(path.c_str(), F_OK) != 0) continue;
    if (void* handle = dlopen(path.c_str(), RTLD_NOW)) return handle;
    if (!prefix.empty()) return absl::FailedPreconditionError(dlerror());
  }
  return absl::NotFoundError(absl::StrCat(name, " is not installed"));
}

template <typename Function>
absl::StatusOr<Function*> Find(void* library, const char* name) {
  void* function = dlsym(library, name);
  if (function == nullptr) return absl::FailedPreconditionError(dlerror());
  return reinterpret_cast<Function*>(function);
}

template <typename Function>
std::string PathOf(Function* function) {
  Dl_info info{};
  return dladdr(reinterpret_cast<void*>(function), &info) != 0 ? info.dli_fname : "";
}

// A folder of its own, since PyTorch pins the versions that are in its environment.
std::string Mend(size_t cuda) {
  return absl::StrFormat(
      "; run `pip install --target FOLDER 'nvidia-cudnn-cu%d>=%d.%d,<10'`, which brings cuBLAS too "
      "and leaves PyTorch as it is, and set VAESTREAM_NVIDIA_PATH=FOLDER",
      cuda, kLeastCudnn / 10000, kLeastCudnn / 100 % 100);
}

std::string CudnnText(size_t version) {
  return absl::StrFormat("%d.%d.%d", version / 10000, version / 100 % 100, version % 100);
}

// Prefers the cuBLAS of cuDNN's own CUDA, which cuDNN loads as well.
absl::StatusOr<OpenLibrary> OpenCublas(size_t cuda) {
  absl::StatusOr<void*> handle = Open(absl::StrCat("libcublas.so.", cuda));
  if (absl::IsNotFound(handle.status())) {
    const absl::StatusOr<void*> other = Open(cuda == 12 ? "libcublas.so.13" : "libcublas.so.12");
    if (other.ok()) handle = other;
  }
  RETURN_IF_ERROR(handle.status()).SetAppend() << Mend(cuda);
  ASSIGN_OR_RETURN(const auto property, Find<int(int, int*)>(*handle, "cublasGetProperty"));
  OpenLibrary cublas = {.handle = *handle, .path = PathOf(property)};
  for (const int part : {0, 1, 2}) {  // MAJOR_VERSION, MINOR_VERSION and PATCH_LEVEL.
    int number = 0;
    property(part, &number);
    absl::StrAppend(&cublas.version, part > 0 ? "." : "", number);
  }
  return cublas;
}

}  // namespace

absl::StatusOr<NvidiaLibraries> OpenNvidiaLibraries() {
  // CUDA 12's libraries run on every driver that the server does.
  ASSIGN_OR_RETURN(void* const handle, Open("libcudnn.so.9"), _.SetAppend() << Mend(12));
  ASSIGN_OR_RETURN(const auto version, Find<size_t()>(handle, "cudnnGetVersion"));
  ASSIGN_OR_RETURN(const auto runtime, Find<size_t()>(handle, "cudnnGetCudartVersion"));
  const OpenLibrary cudnn = {handle, CudnnText(version()), PathOf(version)};
  const size_t cuda = runtime() >= 13000 ? 13 : 12;
  if (version() < kLeastCudnn) {
    return absl::FailedPreconditionError(absl::StrCat("cuDNN ", cudnn.version, " (", cudnn.path,
                                                      ") is older than ", CudnnText(kLeastCudnn),
                                                      Mend(cuda)));
  }
  ASSIGN_OR_RETURN(const OpenLibrary cublas, OpenCublas(cuda));
  return NvidiaLibraries{cudnn, cublas};
}

}  // namespace vaestream::cuda
