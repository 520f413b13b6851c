#pragma once

#include <type_traits>

#include "kernels/cuda/access.cuh"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/reduce.cuh"

// The PTX instructions that CUDA C++ has no words for. In a warp's matrix of 8 x 8 16-bit elements, lane
// 4g + t holds elements 2t and 2t + 1 of row g as one word. The host harness has its own of these functions.
#ifndef __CUDACC__
#include <ptx_instructions.h>
#else
namespace peftrun::kernels::cuda {

// Rounds two floats into one word, the first to its low half.
template <class T>
__device__ __forceinline__ uint32_t narrow_pair(float first, float second) {
  uint32_t word;
  if constexpr (std::is_same_v<T, __half>) {
    const __half2 pair = __floats2half2_rn(first, second);
    memcpy(&word, &pair, sizeof word);
  } else {
    const __nv_bfloat162 pair = __floats2bfloat162_rn(first, second);
    memcpy(&word, &pair, sizeof word);
  }
  return word;
}

__device__ __forceinline__ uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

// The float at an offset in block_memory, which is one of a word's bytes. Putting that byte in place of the
// address's lowest saves an addition.
__device__ __forceinline__ float load_at_byte(uint32_t offsets, int byte) {
  float value;
  asm volatile("ld.shared.f32 %0, [%1];"
               : "=f"(value)
               : "r"(__byte_perm(offsets, shared_address(block_memory), 0x7650 + byte)));
  return value;
}

// It also brings the rest of the 128-byte line to the L2 cache, which the next loads will want.
__device__ __forceinline__ uint4 load_streaming(const uint4* from) {
  uint4 words;
  asm volatile("ld.global.nc.L2::128B.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w)
               : "l"(from));
  return words;
}

// Four matrices from shared memory. Lane 8i + g gives row g of matrix i.
template <bool kTransposes>
__device__ __forceinline__ uint4 load_matrices(const uint4* row) {
  uint4 words;
  if constexpr (kTransposes) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w)
                 : "r"(shared_address(row))
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w)
                 : "r"(shared_address(row))
                 : "memory");
  }
  return words;
}

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
// Turing's tensor cores have no bfloat16. This is slow, and only keeps the contract there.
inline __device__ __noinline__ float4 multiply_by_shuffles(uint32_t upper, uint32_t lower, uint32_t right) {
  const auto dot = [](uint32_t a, uint32_t b) {
    return __uint_as_float(a << 16) * __uint_as_float(b << 16) +
           __uint_as_float(a & 0xFFFF0000U) * __uint_as_float(b & 0xFFFF0000U);
  };
  const unsigned lane = threadIdx.x % kWarpSize;
  float4 sums{};
  for (unsigned t = 0; t < 4; ++t) {
    const uint32_t top = __shfl_sync(kAllLanes, upper, lane / 4 * 4 + t);
    const uint32_t bottom = __shfl_sync(kAllLanes, lower, lane / 4 * 4 + t);
    const uint32_t even = __shfl_sync(kAllLanes, right, lane % 4 * 8 + t);
    const uint32_t odd = __shfl_sync(kAllLanes, right, lane % 4 * 8 + 4 + t);
    sums = {sums.x + dot(top, even), sums.y + dot(top, odd), sums.z + dot(bottom, even),
            sums.w + dot(bottom, odd)};
  }
  return sums;
}

template <class T>
__device__ __forceinline__ void multiply_8_deep(float (&sums)[4], uint32_t upper, uint32_t lower,
                                                uint32_t right) {
  if constexpr (std::is_same_v<T, __half>) {
    asm volatile(
        "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, "
        "{%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(upper), "r"(lower), "r"(right));
  } else {
    const float4 products = multiply_by_shuffles(upper, lower, right);
    sums[0] += products.x;
    sums[1] += products.y;
    sums[2] += products.z;
    sums[3] += products.w;
  }
}
#endif

// sums[16, 8] += left[16, 16] right[8, 16]ᵀ. `left` is the upper and the lower matrix of the first half of
// the depth, and then those of the second. A lane's sums are two of the upper matrix and two of the lower.
template <class T>
__device__ __forceinline__ void multiply_add(float (&sums)[4], const uint4& left, uint32_t right_first,
                                             uint32_t right_second) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
  multiply_8_deep<T>(sums, left.x, left.y, right_first);
  multiply_8_deep<T>(sums, left.z, left.w, right_second);
#else
  if constexpr (std::is_same_v<T, __half>) {
    asm volatile(
        "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
        "{%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(left.x), "r"(left.y), "r"(left.z), "r"(left.w), "r"(right_first), "r"(right_second));
  } else {
    asm volatile(
        "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
        "{%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(left.x), "r"(left.y), "r"(left.z), "r"(left.w), "r"(right_first), "r"(right_second));
  }
#endif
}

// Starts a copy from global to shared memory. On Turing it also ends it.
__device__ __forceinline__ void start_copy(uint4* to, const uint4* from) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16;" ::"r"(shared_address(to)), "l"(from)
               : "memory");
#else
  *to = __ldg(from);
#endif
}

// Makes a group of the copies that this thread has started since the last one.
__device__ __forceinline__ void commit_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// Waits for all but this thread's last kPending groups.
template <int kPending>
__device__ __forceinline__ void await_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
#endif
}

__device__ __forceinline__ void prefetch(const void* global) {
  asm volatile("prefetch.global.L1 [%0];" ::"l"(global));
}

}  // namespace peftrun::kernels::cuda
#endif
