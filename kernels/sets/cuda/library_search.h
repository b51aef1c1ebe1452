// Finds the cuDNN and cuBLAS of this host, for CUDA 12 or 13, whichever toolkit built the program.
#ifndef VAESTREAM_KERNELS_SETS_CUDA_LIBRARY_SEARCH_H_
#define VAESTREAM_KERNELS_SETS_CUDA_LIBRARY_SEARCH_H_

#include <string>

#include "absl/status/statusor.h"

namespace vaestream::cuda {

struct OpenLibrary {
  void* handle;  // For dlsym. It is never closed.
  std::string version;
  std::string path;
};

struct NvidiaLibraries {
  OpenLibrary cudnn, cublas;
};

// Opens each library from the first of these that has it:
//   1. The folders of $VAESTREAM_NVIDIA_PATH, which has colons between them. Each holds either the
//      libraries, or Python packages: NVIDIA's wheels or PyTorch.
//   2. The dynamic loader's own search.
//   3. $CUDA_HOME/lib64, and /usr/local/cuda/lib64.
// Needs no GPU. An error says what is missing or too old, and what to install.
absl::StatusOr<NvidiaLibraries> OpenNvidiaLibraries();

}  // namespace vaestream::cuda

#endif  // VAESTREAM_KERNELS_SETS_CUDA_LIBRARY_SEARCH_H_
