// Preloaded into a server, makes its CPU device fail once the file `device_lost` exists: a fatal
// device error in a real process, on a machine with no GPU. With the file `device_hangs`, it never
// returns instead.
#include <dlfcn.h>
#include <unistd.h>

#include <cstdint>

// oneDNN's matrix product, which attention calls in every step. The name is the library's.
extern "C" int dnnl_sgemm(char transpose_a, char transpose_b, int64_t m, int64_t n,  // NOLINT
                          int64_t k, float alpha, const float* a, int64_t a_pitch, const float* b,
                          int64_t b_pitch, float beta, float* c, int64_t c_pitch) {
  constexpr int kRuntimeError = 5;
  while (access("device_hangs", F_OK) == 0) pause();
  if (access("device_lost", F_OK) == 0) return kRuntimeError;
  const auto real = reinterpret_cast<decltype(&dnnl_sgemm)>(dlsym(RTLD_NEXT, "dnnl_sgemm"));
  return real(transpose_a, transpose_b, m, n, k, alpha, a, a_pitch, b, b_pitch, beta, c, c_pitch);
}
