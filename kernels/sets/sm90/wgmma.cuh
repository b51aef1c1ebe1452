// Warpgroup matrix products: d[64, N] += a[64, 16] b[16, N], asynchronously, with fp32 sums.
// In 8 bits K is 32, and the sums are int32.
//
// Lane l of warp w holds rows 16w + l/4 + 8r for r in {0, 1}, and of each the columns
// 8j + 2(l%4) + e for e in {0, 1}, in d[4j + 2r + e].
#ifndef VAESTREAM_KERNELS_SETS_SM90_WGMMA_CUH_
#define VAESTREAM_KERNELS_SETS_SM90_WGMMA_CUH_

#include <cuda_fp16.h>

#include <concepts>
#include <cstdint>
#include <type_traits>

namespace vaestream::sm90 {

enum class Swizzle : uint8_t { k128Bytes = 1, k64Bytes = 2 };

// A matrix in shared memory. The swizzle is a function of the address alone, so a matrix may begin
// at any row of a tile.
struct SharedMatrix {
  uint64_t bits;

  // Groups of 8 rows are `group_stride` bytes apart. Where N runs along the rows and outruns them,
  // it continues `block_stride` bytes on.
  static __device__ __forceinline__ SharedMatrix At(uint32_t address, Swizzle swizzle,
                                                    uint32_t group_stride,
                                                    uint32_t block_stride = 16) {
    const uint32_t low = (address & 0x3ffff) >> 4 | block_stride >> 4 << 16;
    const uint32_t high = group_stride >> 4 | static_cast<uint32_t>(swizzle) << 30;
    return {uint64_t{high} << 32 | low};
  }

  __device__ __forceinline__ SharedMatrix operator+(uint32_t bytes) const {
    return {bits + bytes / 16};
  }
};

// Orders earlier register writes before the products that follow.
__device__ __forceinline__ void BeginProducts() {
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

__device__ __forceinline__ void CommitProducts() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Waits until at most `kPending` committed groups are still running.
template <int kPending>
__device__ __forceinline__ void WaitForProducts() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

// Stops the compiler from moving uses of `d` across the wait or fence beside this call.
__device__ __forceinline__ void PinRegisters(float& d) { asm volatile("" : "+f"(d)::"memory"); }
__device__ __forceinline__ void PinRegisters(int32_t& d) { asm volatile("" : "+r"(d)::"memory"); }
__device__ __forceinline__ void PinRegisters(uint32_t& d) { asm volatile("" : "+r"(d)::"memory"); }

template <typename Element, int kCount>
__device__ __forceinline__ void PinRegisters(Element (&d)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) PinRegisters(d[i]);
}

// The instruction spells out each accumulator, so its text and operands are built by macros.
#define VS_TEXT_8 "%0, %1, %2, %3, %4, %5, %6, %7"
#define VS_TEXT_16 VS_TEXT_8 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define VS_TEN(t)                                                                          \
  ", %" #t "0, %" #t "1, %" #t "2, %" #t "3, %" #t "4, %" #t "5, %" #t "6, %" #t "7, %" #t \
  "8, %" #t "9"
#define VS_TEXT_24 VS_TEXT_16 ", %16, %17, %18, %19, %20, %21, %22, %23"
#define VS_TEXT_32 VS_TEXT_24 ", %24, %25, %26, %27, %28, %29, %30, %31"
#define VS_TEXT_48 \
  VS_TEXT_16 ", %16, %17, %18, %19" VS_TEN(2) VS_TEN(3) ", %40, %41, %42, %43, %44, %45, %46, %47"
#define VS_TEXT_56 VS_TEXT_48 ", %48, %49, %50, %51, %52, %53, %54, %55"
#define VS_TEXT_64 VS_TEXT_48 ", %48, %49" VS_TEN(5) ", %60, %61, %62, %63"
#define VS_TEXT_96 \
  VS_TEXT_48 ", %48, %49" VS_TEN(5) VS_TEN(6) VS_TEN(7) VS_TEN(8) ", %90, %91, %92, %93, %94, %95"
#define VS_TEXT_128                            \
  VS_TEXT_96 ", %96, %97, %98, %99" VS_TEN(10) \
      VS_TEN(11) ", %120, %121, %122, %123, %124, %125, %126, %127"
#define VS_SUMS_4(c, i) c(d[i]), c(d[(i) + 1]), c(d[(i) + 2]), c(d[(i) + 3])
#define VS_SUMS_8(c, i) VS_SUMS_4(c, i), VS_SUMS_4(c, (i) + 4)
#define VS_SUMS_16(c, i) VS_SUMS_8(c, i), VS_SUMS_8(c, (i) + 8)
#define VS_SUMS_24(c, i) VS_SUMS_16(c, i), VS_SUMS_8(c, (i) + 16)
#define VS_SUMS_32(c, i) VS_SUMS_16(c, i), VS_SUMS_16(c, (i) + 16)
#define VS_SUMS_48(c, i) VS_SUMS_24(c, i), VS_SUMS_24(c, (i) + 24)
#define VS_SUMS_56(c, i) VS_SUMS_48(c, i), VS_SUMS_8(c, (i) + 48)
#define VS_SUMS_64(c, i) VS_SUMS_48(c, i), VS_SUMS_16(c, (i) + 48)
#define VS_SUMS_96(c, i) VS_SUMS_48(c, i), VS_SUMS_48(c, (i) + 48)
#define VS_SUMS_128(c, i) VS_SUMS_64(c, i), VS_SUMS_64(c, (i) + 64)
#define VS_TYPED_PRODUCT(type, n, count, operands, ...)                        \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #n "k16.f32." type "." type \
               " {" VS_TEXT_##count "}, " operands ";"                         \
               : VS_SUMS_##count("+f", 0)                                      \
               : __VA_ARGS__)
#define VS_INTEGER_PRODUCT(n, count, operands)                                          \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #n "k32.s32.s8.s8 {" VS_TEXT_##count \
               "}, " operands ", 1;"                                                    \
               : VS_SUMS_##count("+r", 0)                                               \
               : "l"(a.bits), "l"(b.bits))
#define VS_PRODUCT(...)                      \
  if constexpr (std::is_same_v<T, __half>) { \
    VS_TYPED_PRODUCT("f16", __VA_ARGS__);    \
  } else {                                   \
    VS_TYPED_PRODUCT("bf16", __VA_ARGS__);   \
  }

// NOLINTBEGIN(bugprone-branch-clone): the branches differ inside their instruction text.

// Both matrices have K along their rows. N is twice `kCount`.
template <typename T, int kCount>
__device__ __forceinline__ void Product(float (&d)[kCount], SharedMatrix a, SharedMatrix b) {
  if constexpr (kCount == 8) {
    VS_PRODUCT(16, 8, "%8, %9, 1, 1, 1, 0, 0", "l"(a.bits), "l"(b.bits))
  } else if constexpr (kCount == 16) {
    VS_PRODUCT(32, 16, "%16, %17, 1, 1, 1, 0, 0", "l"(a.bits), "l"(b.bits))
  } else if constexpr (kCount == 24) {
    VS_PRODUCT(48, 24, "%24, %25, 1, 1, 1, 0, 0", "l"(a.bits), "l"(b.bits))
  } else if constexpr (kCount == 32) {
    VS_PRODUCT(64, 32, "%32, %33, 1, 1, 1, 0, 0", "l"(a.bits), "l"(b.bits))
  } else if constexpr (kCount == 64) {
    VS_PRODUCT(128, 64, "%64, %65, 1, 1, 1, 0, 0", "l"(a.bits), "l"(b.bits))
  } else if constexpr (kCount == 48) {
    VS_PRODUCT(96, 48, "%48, %49, 1, 1, 1, 0, 0", "l"(a.bits), "l"(b.bits))
  } else {
    static_assert(kCount == 96, "N must be 16, 32, 48, 64, 96, 128 or 192");
    VS_PRODUCT(192, 96, "%96, %97, 1, 1, 1, 0, 0", "l"(a.bits), "l"(b.bits))
  }
}

template <std::same_as<int8_t> T, int kCount>
__device__ __forceinline__ void Product(int32_t (&d)[kCount], SharedMatrix a, SharedMatrix b) {
  if constexpr (kCount == 48) {
    VS_INTEGER_PRODUCT(96, 48, "%48, %49");
  } else if constexpr (kCount == 64) {
    VS_INTEGER_PRODUCT(128, 64, "%64, %65");
  } else {
    static_assert(kCount == 96, "N must be 96, 128 or 192");
    VS_INTEGER_PRODUCT(192, 96, "%96, %97");
  }
}

// What a product with `a` in registers does besides the usual.
enum class With : uint8_t {
  kNothing,
  kNewSums,      // It replaces the sums.
  kTransposedB,  // `b` has N along its rows.
};

// `a` is laid out as 16 columns of accumulators are.
template <typename T, With kWith = With::kNothing, int kCount>
__device__ __forceinline__ void Product(float (&d)[kCount], const uint32_t (&a)[4],
                                        SharedMatrix b) {
#define VS_OPERANDS                                                                           \
  "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b.bits), "n"(int{kWith != With::kNewSums}), \
      "n"(int{kWith == With::kTransposedB})
  if constexpr (kCount == 32) {
    VS_PRODUCT(64, 32, "{%32, %33, %34, %35}, %36, %37, 1, 1, %38", VS_OPERANDS)
  } else if constexpr (kCount == 56) {
    VS_PRODUCT(112, 56, "{%56, %57, %58, %59}, %60, %61, 1, 1, %62", VS_OPERANDS)
  } else if constexpr (kCount == 96) {
    VS_PRODUCT(192, 96, "{%96, %97, %98, %99}, %100, %101, 1, 1, %102", VS_OPERANDS)
  } else {
    static_assert(kCount == 128, "N must be 64, 112, 192 or 256");
    VS_PRODUCT(256, 128, "{%128, %129, %130, %131}, %132, %133, 1, 1, %134", VS_OPERANDS)
  }
#undef VS_OPERANDS
}

// NOLINTEND(bugprone-branch-clone)

// Which of the four lanes that share a row this is.
__device__ __forceinline__ int Quarter() { return threadIdx.x % 4; }

// The first or the second of the thread's rows.
__device__ __forceinline__ int RowOfProduct(int r) {
  return threadIdx.x / 32 % 4 * 16 + threadIdx.x % 32 / 4 + 8 * r;
}

// Filters are packed in groups of 32, so that a lane has 8 adjacent ones of each: see
// FilterOfColumn. This is where it holds number `i` of those, for row `r`.
__device__ __forceinline__ constexpr int SumIndex(int r, int group, int i) {
  return group * 16 + i / 2 * 4 + r * 2 + i % 2;
}

// Combines the values of the four lanes that share a row.
template <typename Combine>
__device__ __forceinline__ float AcrossRow(float value, Combine combine) {
  value = combine(value, __shfl_xor_sync(~0U, value, 1));
  return combine(value, __shfl_xor_sync(~0U, value, 2));
}

__device__ __forceinline__ float SumAcrossRow(float value) {
  return AcrossRow(value, [](float a, float b) { return a + b; });
}

}  // namespace vaestream::sm90

#endif  // VAESTREAM_KERNELS_SETS_SM90_WGMMA_CUH_
