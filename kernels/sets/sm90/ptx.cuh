// Named wrappers for the Hopper instructions that move data and order threads. Shared memory is
// addressed by 32-bit offsets throughout.
#ifndef VAESTREAM_KERNELS_SETS_SM90_PTX_CUH_
#define VAESTREAM_KERNELS_SETS_SM90_PTX_CUH_

#include <cuda.h>

#include <cstdint>

namespace vaestream::sm90 {

inline constexpr int kWarpgroupThreads = 128;

// The shuffle tells the compiler that the value is the same across the warp.
__device__ __forceinline__ int WarpIndex() {
  return __shfl_sync(~0U, static_cast<int>(threadIdx.x / 32), 0);
}

// The start of dynamic shared memory, rounded up to the period of the widest swizzle.
__device__ __forceinline__ uint32_t AlignedSharedMemory() {
  extern __shared__ uint8_t shared[];
  return (static_cast<uint32_t>(__cvta_generic_to_shared(shared)) + 1023) & ~1023U;
}

__device__ __forceinline__ void InitBarrier(uint32_t barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals));
}

// Makes freshly initialized barriers visible to TMA and the rest of the block.
__device__ __forceinline__ void PublishBarriers() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  __syncthreads();
}

__device__ __forceinline__ void Arrive(uint32_t barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}

// Arrives, and makes the barrier's phase wait for `bytes` of copies as well.
__device__ __forceinline__ void ArriveExpecting(uint32_t barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes)
               : "memory");
}

__device__ __forceinline__ void WaitForPhase(uint32_t barrier, uint32_t parity) {
  asm volatile(
      "{\n"
      ".reg .pred done;\n"
      "retry: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
      "@!done bra retry;\n"
      "}" ::"r"(barrier),
      "r"(parity)
      : "memory");
}

// Copies one box of a map from tensor_map.h. Whatever lies outside the tensor arrives as zeros.
__device__ __forceinline__ void LoadBox(uint32_t to, uint32_t barrier, const CUtensorMap& map,
                                        int channel, int x, int y, int page) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%3, %4, %5, %6}], [%2];" ::"r"(to),
      "l"(&map), "r"(barrier), "r"(channel), "r"(x), "r"(y), "r"(page)
      : "memory");
}

__device__ __forceinline__ void LoadBytes(uint32_t to, uint32_t barrier, const void* from,
                                          int bytes) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
          "r"(to),
      "l"(from), "r"(bytes), "r"(barrier)
      : "memory");
}

// To the same place in each of the first `blocks` of the cluster, and to each one's `barrier`.
__device__ __forceinline__ void LoadBytesToCluster(uint32_t to, uint32_t barrier, const void* from,
                                                   int bytes, int blocks) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
      " [%0], [%1], %2, [%3], %4;" ::"r"(to),
      "l"(from), "r"(bytes), "r"(barrier), "h"(static_cast<uint16_t>((1 << blocks) - 1))
      : "memory");
}

// At the barrier that has this place in block `rank` of the cluster.
__device__ __forceinline__ void ArriveInCluster(uint32_t barrier, unsigned rank) {
  asm volatile(
      "{\n"
      ".reg .b32 remote;\n"
      "mapa.shared::cluster.u32 remote, %0, %1;\n"
      "mbarrier.arrive.shared::cluster.b64 _, [remote];\n"
      "}" ::"r"(barrier),
      "r"(rank)
      : "memory");
}

// Waits for every thread of the cluster.
__device__ __forceinline__ void SyncCluster() {
  asm volatile("barrier.cluster.arrive.aligned;\nbarrier.cluster.wait.aligned;" ::: "memory");
}

__device__ __forceinline__ void PrefetchToL2(const void* from) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(from));
}

// `from` and `bytes` are multiples of 16.
__device__ __forceinline__ void PrefetchToL2(const void* from, int bytes) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from), "r"(bytes));
}

__device__ __forceinline__ void StoreShared(uint32_t to, uint4 value) {
  asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};" ::"r"(to), "r"(value.x), "r"(value.y),
               "r"(value.z), "r"(value.w));
}

__device__ __forceinline__ uint4 LoadShared(uint32_t from) {
  uint4 value;
  asm volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];"
               : "=r"(value.x), "=r"(value.y), "=r"(value.z), "=r"(value.w)
               : "r"(from));
  return value;
}

// Makes what the warpgroup has stored to shared memory visible to its products. Each warpgroup has
// a `barrier` of its own, from 1 on.
__device__ __forceinline__ void PublishToProducts(int barrier) {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  asm volatile("bar.sync %0, %1;" ::"r"(barrier), "n"(kWarpgroupThreads) : "memory");
}

// Two to that power, to 22 bits.
__device__ __forceinline__ float Exp2(float power) {
  float result = 0;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(power));
  return result;
}

// A whole warpgroup gives up registers, or takes those that another gave up.
template <int kRegisters>
__device__ __forceinline__ void ShrinkRegisters() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

template <int kRegisters>
__device__ __forceinline__ void GrowRegisters() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

// Lets the next kernel's blocks start as multiprocessors come free. They must not touch frames
// before WaitForPreviousKernel.
__device__ __forceinline__ void ReleaseNextKernel() {
  asm volatile("griddepcontrol.launch_dependents;");
}

__device__ __forceinline__ void WaitForPreviousKernel() {
  asm volatile("griddepcontrol.wait;" ::: "memory");
}

}  // namespace vaestream::sm90

#endif  // VAESTREAM_KERNELS_SETS_SM90_PTX_CUH_
