// Under the name libcuda.so.1, an NVIDIA driver that is too old for any CUDA that we build with.

// The name is the library's.
extern "C" int cuDriverGetVersion(int* version) {  // NOLINT
  *version = 11080;
  return 0;
}
