#include "kernels/sets/cuda/libraries.h"

#include <dlfcn.h>

#include <string>

#include "absl/base/no_destructor.h"
#include "absl/log/log.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace vaestream::cuda {
namespace {

// The oldest that the GPU tests have run on.
constexpr size_t kLeastCudnn = 91400;

std::string VersionText(size_t version) {
  return absl::StrFormat("%d.%d.%d", version / 10000, version / 100 % 100, version % 100);
}

// Keeps the first failure, so that a list of look-ups needs one check.
class SharedLibrary {
 public:
  explicit SharedLibrary(const std::string& name) : handle_(dlopen(name.c_str(), RTLD_NOW)) {
    if (handle_ == nullptr) Fail();
  }

  template <typename Function>
  void Find(const char* name, Function*& function) {
    if (!status_.ok()) return;
    function = reinterpret_cast<Function*>(dlsym(handle_, name));
    if (function == nullptr) Fail();
  }

  const absl::Status& status() const { return status_; }

 private:
  void Fail() {
    status_ = absl::NotFoundError(
        absl::StrCat(dlerror(), " (install it, or add its folder to LD_LIBRARY_PATH)"));
  }

  void* handle_;
  absl::Status status_;
};

absl::StatusOr<Libraries> Load() {
  Libraries api{};
  SharedLibrary cudnn(absl::StrCat("libcudnn.so.", CUDNN_MAJOR));
  cudnn.Find("cudnnGetVersion", api.cudnn_version);
  cudnn.Find("cudnnGetErrorString", api.cudnn_error);
  cudnn.Find("cudnnCreate", api.cudnn_create);
  cudnn.Find("cudnnDestroy", api.cudnn_destroy);
  cudnn.Find("cudnnSetStream", api.cudnn_set_stream);
  cudnn.Find("cudnnBackendCreateDescriptor", api.create_descriptor);
  cudnn.Find("cudnnBackendDestroyDescriptor", api.destroy_descriptor);
  cudnn.Find("cudnnBackendSetAttribute", api.set_attribute);
  cudnn.Find("cudnnBackendGetAttribute", api.get_attribute);
  cudnn.Find("cudnnBackendFinalize", api.finalize);
  cudnn.Find("cudnnBackendExecute", api.execute);
  RETURN_IF_ERROR(cudnn.status());
  const size_t version = api.cudnn_version();
  if (version < kLeastCudnn) {
    return absl::FailedPreconditionError(
        absl::StrCat("cuDNN ", VersionText(version), " is older than ", VersionText(kLeastCudnn)));
  }
  LOG(INFO) << "Loaded cuDNN " << VersionText(version);

  SharedLibrary cublas(absl::StrCat("libcublas.so.", CUBLAS_VER_MAJOR));
  cublas.Find("cublasGetStatusString", api.cublas_error);
  cublas.Find("cublasCreate_v2", api.cublas_create);
  cublas.Find("cublasDestroy_v2", api.cublas_destroy);
  cublas.Find("cublasSetStream_v2", api.cublas_set_stream);
  cublas.Find("cublasSetMathMode", api.cublas_set_math_mode);
  cublas.Find("cublasGemmEx", api.gemm);
  RETURN_IF_ERROR(cublas.status());
  return api;
}

const absl::StatusOr<Libraries>& Loaded() {
  static const absl::NoDestructor<absl::StatusOr<Libraries>> kLibraries(Load());
  return *kLibraries;
}

absl::Status Failure(bool out_of_memory, std::string_view what, std::string_view error) {
  return {out_of_memory ? absl::StatusCode::kResourceExhausted : absl::StatusCode::kInternal,
          absl::StrCat(error, " while ", what)};
}

}  // namespace

absl::Status LoadLibraries() { return Loaded().status(); }

const Libraries& Api() { return Loaded().value(); }

absl::Status ToStatus(cudnnStatus_t status, std::string_view what) {
  if (status == CUDNN_STATUS_SUCCESS) return absl::OkStatus();
  return Failure(status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED, what,
                 Api().cudnn_error(status));
}

absl::Status ToStatus(cublasStatus_t status, std::string_view what) {
  if (status == CUBLAS_STATUS_SUCCESS) return absl::OkStatus();
  return Failure(status == CUBLAS_STATUS_ALLOC_FAILED, what, Api().cublas_error(status));
}

}  // namespace vaestream::cuda
