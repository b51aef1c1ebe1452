// cuDNN and cuBLAS, opened at run time so that the binary also starts where they are absent.
#ifndef VAESTREAM_KERNELS_SETS_CUDA_LIBRARIES_H_
#define VAESTREAM_KERNELS_SETS_CUDA_LIBRARIES_H_

#include <cublas_v2.h>
#include <cudnn.h>

#include <memory>
#include <string_view>
#include <type_traits>

#include "absl/status/status.h"

namespace vaestream::cuda {

struct Libraries {
  decltype(&cudnnGetErrorString) cudnn_error;
  decltype(&cudnnCreate) cudnn_create;
  decltype(&cudnnDestroy) cudnn_destroy;
  decltype(&cudnnSetStream) cudnn_set_stream;
  decltype(&cudnnBackendCreateDescriptor) create_descriptor;
  decltype(&cudnnBackendDestroyDescriptor) destroy_descriptor;
  decltype(&cudnnBackendSetAttribute) set_attribute;
  decltype(&cudnnBackendGetAttribute) get_attribute;
  decltype(&cudnnBackendFinalize) finalize;
  decltype(&cudnnBackendExecute) execute;

  decltype(&cublasGetStatusString) cublas_error;
  decltype(&cublasCreate_v2) cublas_create;
  decltype(&cublasDestroy_v2) cublas_destroy;
  decltype(&cublasSetStream_v2) cublas_set_stream;
  decltype(&cublasSetMathMode) cublas_set_math_mode;
  // Spelt out, since the header overloads cublasGemmEx.
  cublasStatus_t (*gemm)(cublasHandle_t, cublasOperation_t, cublasOperation_t, int, int, int,
                         const void*, const void*, cudaDataType, int, const void*, cudaDataType,
                         int, const void*, void*, cudaDataType, int, cublasComputeType_t,
                         cublasGemmAlgo_t);
};

// Opens both libraries, once, and logs their versions. An error says what is missing or too old.
absl::Status LoadLibraries();

// Requires that LoadLibraries succeeds.
const Libraries& Api();

absl::Status ToStatus(cudnnStatus_t status, std::string_view what);
absl::Status ToStatus(cublasStatus_t status, std::string_view what);

struct HandleDeleter {
  void operator()(cudnnHandle_t handle) const { Api().cudnn_destroy(handle); }
  void operator()(cublasHandle_t handle) const { Api().cublas_destroy(handle); }
};
using CudnnHandle = std::unique_ptr<std::remove_pointer_t<cudnnHandle_t>, HandleDeleter>;
using CublasHandle = std::unique_ptr<std::remove_pointer_t<cublasHandle_t>, HandleDeleter>;

}  // namespace vaestream::cuda

#endif  // VAESTREAM_KERNELS_SETS_CUDA_LIBRARIES_H_
