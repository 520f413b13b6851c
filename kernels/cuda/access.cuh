#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <initializer_list>

#include "kernels/api/backend.hpp"

namespace peftrun::kernels::cuda {

constexpr int kWideBytes = 16;

__device__ inline float widen(float value) { return value; }
__device__ inline float widen(__nv_bfloat16 value) { return __bfloat162float(value); }
__device__ inline float widen(__half value) { return __half2float(value); }

__device__ inline void narrow(float value, float& to) { to = value; }
__device__ inline void narrow(float value, __nv_bfloat16& to) { to = __float2bfloat16_rn(value); }
__device__ inline void narrow(float value, __half& to) { to = __float2half_rn(value); }

// Neighbouring elements. Their alignment lets the compiler move up to 16 bytes of them in one instruction.
template <class T, int kCount>
struct alignas(sizeof(T) * kCount < kWideBytes ? sizeof(T) * kCount : kWideBytes) Pack {
  T elements[kCount];

  __device__ T& operator[](int i) { return elements[i]; }
  __device__ const T& operator[](int i) const { return elements[i]; }
};

// How a thread reaches a call's arrays: kLanes elements of T at a time, which it sees as floats. Each kernel
// is written once over this, and compiled for 16 bytes and for one element.
template <class T, int kCount>
struct Access {
  static_assert(kCount == 1 || sizeof(T) * kCount == kWideBytes);
  static constexpr int kLanes = kCount;
  using Stored = Pack<T, kLanes>;
  using Floats = Pack<float, kLanes>;

  // `at` counts elements.
  __device__ static Stored load_stored(const void* array, int64_t at) {
    return *reinterpret_cast<const Stored*>(static_cast<const T*>(array) + at);
  }
  __device__ static Floats to_floats(const Stored stored) {
    Floats values;
    for (int i = 0; i < kLanes; ++i) values[i] = widen(stored[i]);
    return values;
  }
  __device__ static Floats load(const void* array, int64_t at) { return to_floats(load_stored(array, at)); }
  __device__ static Floats load_floats(const float* array, int64_t at) {
    return *reinterpret_cast<const Floats*>(array + at);
  }

  // Returns the values as they were rounded.
  __device__ static Floats store(const Floats& values, void* array, int64_t at) {
    Stored stored;
    for (int i = 0; i < kLanes; ++i) narrow(values[i], stored[i]);
    T* to = static_cast<T*>(array) + at;
    if constexpr (sizeof(Stored) == kWideBytes) {
      // The ordinary write-back store, spelled out: nvcc splits a plain assignment in some unrolled loops.
      uint4 bits;
      memcpy(&bits, &stored, sizeof bits);
      __stwb(reinterpret_cast<uint4*>(to), bits);
    } else {
      *to = stored[0];
    }
    return to_floats(stored);
  }
};

// An item is one access to a matrix, numbered row by row, so that narrow matrices fill their warps too.
struct Place {
  int64_t row;
  int64_t column;
};

template <class A>
__device__ Place place_of(int64_t item, int64_t width) {
  const int64_t items_per_row = width / A::kLanes;
  const int64_t row = item / items_per_row;
  return {row, (item - row * items_per_row) * A::kLanes};
}

using Pointers = std::initializer_list<const void*>;
using Sizes = std::initializer_list<int64_t>;

template <class T, class Launch>
void with_access_to(Pointers pointers, Sizes sizes, const Launch& launch) {
  constexpr int kLanes = kWideBytes / sizeof(T);
  const auto aligned = [](const void* pointer) {
    return reinterpret_cast<uintptr_t>(pointer) % kWideBytes == 0;
  };
  const auto whole = [](int64_t size) { return size % kLanes == 0; };
  if (std::all_of(pointers.begin(), pointers.end(), aligned) &&
      std::all_of(sizes.begin(), sizes.end(), whole)) {
    launch(Access<T, kLanes>{});
  } else {
    launch(Access<T, 1>{});
  }
}

// Calls `launch` with the type's 16-byte Access if all the pointers and sizes allow it, else its scalar one.
template <class Launch>
void with_access(Type type, Pointers pointers, Sizes sizes, const Launch& launch) {
  switch (type) {
    case Type::kFloat32:
      return with_access_to<float>(pointers, sizes, launch);
    case Type::kBFloat16:
      return with_access_to<__nv_bfloat16>(pointers, sizes, launch);
    case Type::kFloat16:
      return with_access_to<__half>(pointers, sizes, launch);
  }
}

}  // namespace peftrun::kernels::cuda
