#pragma once

#include "kernels/api/packed_matmul.hpp"
#include "kernels/cuda/instructions.cuh"
#include "kernels/cuda/matrix_layout.cuh"

// Rows of activations, which may be gathered, ragged and misaligned.
namespace peftrun::kernels::cuda {

struct RowSpan {
  int64_t first;
  int64_t count;
};

__device__ inline RowSpan rows_of_expert(const ExpertRows& groups, int64_t expert) {
  if (groups.offsets == nullptr) return {0, groups.rows};
  const int first = __ldg(groups.offsets + expert);
  return {first, __ldg(groups.offsets + expert + 1) - first};
}

template <class T>
__device__ const T* row_start(const Rows& rows, int64_t row) {
  return static_cast<const T*>(rows.data) +
         rows.stride * (rows.indices == nullptr ? row : __ldg(rows.indices + row));
}

__device__ inline bool is_wide_aligned(const void* pointer) {
  return reinterpret_cast<uintptr_t>(pointer) % kWideBytes == 0;
}

// A chunk of 16-bit elements, of which those from `count` on are zero and are not read.
__device__ __forceinline__ uint4 load_chunk_singly(const uint16_t* from, int count) {
  uint4 chunk{};
#pragma unroll 1
  for (int i = min(count, kChunkElements) - 1; i >= 0; --i) {
    chunk = {chunk.x << 16 | __ldg(from + i), __funnelshift_r(chunk.x, chunk.y, 16),
             __funnelshift_r(chunk.y, chunk.z, 16), __funnelshift_r(chunk.z, chunk.w, 16)};
  }
  return chunk;
}

// The same, to shared memory. It is there once the copies are awaited.
__device__ __forceinline__ void copy_chunk(uint4* to, const uint16_t* from, int count) {
  if (count >= kChunkElements && is_wide_aligned(from)) {
    start_copy(to, reinterpret_cast<const uint4*>(from));
  } else {
    *to = load_chunk_singly(from, count);
  }
}

// Stores the first `count` elements of 16 bytes.
template <class T>
__device__ __forceinline__ void store_chunk(T* to, uint4 chunk, int count) {
  constexpr int kElements = kWideBytes / sizeof(T);
  if (count >= kElements && is_wide_aligned(to)) return __stwb(reinterpret_cast<uint4*>(to), chunk);
#pragma unroll 1
  for (int i = 0; i < min(count, kElements); ++i) {
    if constexpr (sizeof(T) == 4) {
      to[i] = __uint_as_float(chunk.x);
      chunk = {chunk.y, chunk.z, chunk.w, 0};
    } else {
      reinterpret_cast<uint16_t*>(to)[i] = static_cast<uint16_t>(chunk.x);
      chunk = {__funnelshift_r(chunk.x, chunk.y, 16), __funnelshift_r(chunk.y, chunk.z, 16),
               __funnelshift_r(chunk.z, chunk.w, 16), chunk.w >> 16};
    }
  }
}

}  // namespace peftrun::kernels::cuda
