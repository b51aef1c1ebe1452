// Moves values between memory, in any precision, and fp32 registers.
#ifndef VAESTREAM_KERNELS_SETS_CUDA_ELEMENTS_CUH_
#define VAESTREAM_KERNELS_SETS_CUDA_ELEMENTS_CUH_

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>
#include <type_traits>

#include "kernels/sets/primitive_args.h"

namespace vaestream::cuda {

// Calls `launch` with a value of the element type that `dtype` names.
template <typename Launch>
cudaError_t DispatchDType(DType dtype, Launch launch) {
  switch (dtype) {
    case DType::kFp32:
      launch(float{});
      break;
    case DType::kFp16:
      launch(__half{});
      break;
    case DType::kBf16:
      launch(__nv_bfloat16{});
      break;
    default:
      return cudaErrorInvalidValue;
  }
  return cudaGetLastError();
}

// Two 16-bit elements in one register.
template <typename T>
__device__ __forceinline__ uint32_t PackPair(float low, float high) {
  if constexpr (std::is_same_v<T, __half>) {
    const __half2 pair = __floats2half2_rn(low, high);
    return *reinterpret_cast<const uint32_t*>(&pair);
  } else {
    const __nv_bfloat162 pair = __floats2bfloat162_rn(low, high);
    return *reinterpret_cast<const uint32_t*>(&pair);
  }
}

template <typename T>
__device__ __forceinline__ float2 UnpackPair(uint32_t bits) {
  if constexpr (std::is_same_v<T, __half>) {
    return __half22float2(*reinterpret_cast<const __half2*>(&bits));
  } else {
    return {__uint_as_float(bits << 16), __uint_as_float(bits & 0xffff0000U)};
  }
}

// Sixteen bytes of elements: the unit of every access to a frame.
template <typename T>
struct Vector {
  static constexpr int kSize = 16 / sizeof(T);

  uint4 bits;

  static __device__ __forceinline__ Vector Load(const void* base, int64_t element) {
    return {*reinterpret_cast<const uint4*>(static_cast<const T*>(base) + element)};
  }

  __device__ __forceinline__ void Store(void* base, int64_t element) const {
    *reinterpret_cast<uint4*>(static_cast<T*>(base) + element) = bits;
  }

  static __device__ __forceinline__ Vector Pack(const float (&v)[kSize]) {
    if constexpr (kSize == 4) {
      return {{__float_as_uint(v[0]), __float_as_uint(v[1]), __float_as_uint(v[2]),
               __float_as_uint(v[3])}};
    } else {
      return {{PackPair<T>(v[0], v[1]), PackPair<T>(v[2], v[3]), PackPair<T>(v[4], v[5]),
               PackPair<T>(v[6], v[7])}};
    }
  }

  // For 16-bit types. Each sum is rounded once, as if taken in fp32.
  __device__ __forceinline__ void operator+=(const Vector& other) {
    using Pair = std::conditional_t<std::is_same_v<T, __half>, __half2, __nv_bfloat162>;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      reinterpret_cast<Pair*>(&bits)[i] += reinterpret_cast<const Pair*>(&other.bits)[i];
    }
  }

  // For 16-bit types. It drops their signs: with those, the compiler would see that it has unpacked
  // the values, and keep them for their next use in registers that are not there.
  __device__ __forceinline__ float SumOfSquares() const {
    constexpr uint32_t kNoSigns = 0x7fff7fff;
    const Vector size = {
        {bits.x & kNoSigns, bits.y & kNoSigns, bits.z & kNoSigns, bits.w & kNoSigns}};
    float sum = 0;
#pragma unroll
    for (int i = 0; i < kSize; ++i) sum += size[i] * size[i];
    return sum;
  }

  // `i` must be a constant once loops are unrolled.
  __device__ __forceinline__ float operator[](int i) const {
    const uint32_t words[] = {bits.x, bits.y, bits.z, bits.w};
    if constexpr (kSize == 4) {
      return __uint_as_float(words[i]);
    } else {
      const float2 pair = UnpackPair<T>(words[i / 2]);
      return i % 2 == 0 ? pair.x : pair.y;
    }
  }
};

// `kCount` floats from a 16-byte-aligned address that the kernel does not write.
template <int kCount>
__device__ __forceinline__ void LoadFloats(const float* from, float (&to)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; i += 4) {
    const Vector<float> four = {__ldg(reinterpret_cast<const uint4*>(from + i))};
#pragma unroll
    for (int j = 0; j < 4; ++j) to[i + j] = four[j];
  }
}

// What turns a pixel whose squares sum to `squares` into a unit vector.
__device__ __forceinline__ float InverseLength(float squares) {
  return rsqrtf(fmaxf(squares, kLeastLength * kLeastLength));
}

// The sum of `value` over each group of `lanes` adjacent lanes, a power of two.
__device__ __forceinline__ float SumAcrossLanes(float value, int lanes) {
  for (int other = lanes / 2; other > 0; other /= 2) value += __shfl_xor_sync(~0U, value, other);
  return value;
}

// Twice `half`, through SiLU if `norm` has it. With h = x / 2, SiLU(x) is h + h tanh(h): one
// special-function instruction in place of two, and exact enough for 16 bits.
__device__ __forceinline__ float Activate(float half, NormMode norm) {
  float gate = 0;
  asm("tanh.approx.f32 %0, %1;" : "=f"(gate) : "f"(half));
  return fmaf(half, norm == NormMode::kSilu ? gate : 1, half);
}

// One channel of a finished frame.
__device__ __forceinline__ float Clamped(const PixelTarget& target, float value) {
  if (!isfinite(value)) *target.overflow = 1;
  return fminf(fmaxf(value, -1.0F), 1.0F);
}

// Writes `kCount` values from number `first` of the target on, which is a multiple of `kCount`.
template <int kCount>
__device__ __forceinline__ void StorePixelValues(const PixelTarget& target, int64_t first,
                                                 const float (&values)[kCount]) {
  const auto level = [&](int i) { return __float2uint_rn((values[i] * 0.5F + 0.5F) * 255); };
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    if (target.format == PixelFormat::kFloat16) {
      static_cast<__half*>(target.data)[first + i] = __float2half_rn(values[i]);
    } else if (target.format != PixelFormat::kRgb8) {
      static_cast<float*>(target.data)[first + i] = values[i];
    } else if constexpr (kCount % 4 != 0) {
      static_cast<uint8_t*>(target.data)[first + i] = level(i);
    } else if (i % 4 == 0) {
      static_cast<uint32_t*>(target.data)[(first + i) / 4] =
          level(i) | level(i + 1) << 8 | level(i + 2) << 16 | level(i + 3) << 24;
    }
  }
}

// Writes the pixels of the sum at `row` and `column`, whose channel i is `channel(i)`. Rows count
// on from frame to frame, and hold `width` sums.
template <int kPatch, typename Channel>
__device__ __forceinline__ void StorePatch(const PixelTarget& target, int64_t row, int64_t column,
                                           int width, Channel channel) {
#pragma unroll
  for (int dy = 0; dy < kPatch; ++dy) {
    float values[kPatch * 3];
#pragma unroll
    for (int i = 0; i < kPatch * 3; ++i) {
      values[i] = Clamped(target, channel((i % 3 * kPatch + i / 3) * kPatch + dy));
    }
    StorePixelValues(target, ((row * kPatch + dy) * width + column) * kPatch * 3, values);
  }
}

}  // namespace vaestream::cuda

#endif  // VAESTREAM_KERNELS_SETS_CUDA_ELEMENTS_CUH_
