#include "kernels/sets/cuda/libraries.h"

#include <dlfcn.h>

#include "absl/base/no_destructor.h"
#include "absl/log/log.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "kernels/sets/cuda/library_search.h"

namespace vaestream::cuda {
namespace {

// Keeps the first failure, so that a list of look-ups needs one check.
class SharedLibrary {
 public:
  explicit SharedLibrary(const OpenLibrary& library) : handle_(library.handle) {}

  template <typename Function>
  void Find(const char* name, Function*& function) {
    if (!status_.ok()) return;
    function = reinterpret_cast<Function*>(dlsym(handle_, name));
    if (function == nullptr) status_ = absl::NotFoundError(dlerror());
  }

  const absl::Status& status() const { return status_; }

 private:
  void* handle_;
  absl::Status status_;
};

absl::StatusOr<Libraries> Load() {
  ASSIGN_OR_RETURN(const NvidiaLibraries found, OpenNvidiaLibraries());
  LOG(INFO) << "Loaded cuDNN " << found.cudnn.version << " (" << found.cudnn.path << ") and cuBLAS "
            << found.cublas.version << " (" << found.cublas.path << ")";
  Libraries api{};
  SharedLibrary cudnn(found.cudnn);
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

  SharedLibrary cublas(found.cublas);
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
