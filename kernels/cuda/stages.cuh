#pragma once

#include "kernels/cuda/instructions.cuh"
#include "kernels/cuda/matrix_layout.cuh"

// A stage is a factor's next 32 levels of depth in shared memory, from where tensor cores take it. It is made
// of lines of 32 elements, which were neighbours in global memory. Either line i holds all levels of index i,
// or the stage is transposed, and line 32p + k holds level k of the indices from 32p on.
namespace peftrun::kernels::cuda {

constexpr int kLineElements = 32;
constexpr int kLineChunks = kLineElements / kChunkElements;
constexpr int kSquareSide = 16;

// Chunks change places within their line, so that the same chunk of 8 lines covers all banks.
__device__ __forceinline__ int chunk_place(int line, int chunk) {
  return line * kLineChunks + (chunk ^ (line >> 1 & 3));
}

enum class Side { kLeft, kRight };

// 16 indices by 16 levels, as multiply_add takes them: one left factor, or two right ones.
template <Side kSide, bool kTransposed>
__device__ __forceinline__ uint4 load_square(const uint4* stage, int first_index, int first_level) {
  const int lane = static_cast<int>(threadIdx.x % kWarpSize);
  const int index_half = kSide == Side::kLeft ? lane / 8 % 2 : lane / 16;
  const int level_half = kSide == Side::kLeft ? lane / 16 : lane / 8 % 2;
  const int first_line = kTransposed ? (first_index & -kLineElements) + first_level : first_index;
  const int first_chunk = (kTransposed ? first_index & (kLineElements - 1) : first_level) / kChunkElements;
  const int line = (kTransposed ? level_half : index_half) * 8 + lane % 8;
  const int chunk = first_chunk + (kTransposed ? index_half : level_half);
  return load_matrices<kTransposed>(&stage[first_line * kLineChunks + chunk_place(line, chunk)]);
}

// A warp's 16 x 16 sums.
struct SquareSums {
  float halves[2][4] = {};

  template <class T>
  __device__ __forceinline__ void add_product(const uint4& left, const uint4& right) {
    multiply_add<T>(halves[0], left, right.x, right.y);
    multiply_add<T>(halves[1], left, right.z, right.w);
  }

  // Calls body(row, column, sum, the next column's sum) for this lane's sums.
  template <class Body>
  __device__ __forceinline__ void for_each_pair(const Body& body) {
    const int lane = static_cast<int>(threadIdx.x % kWarpSize);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int pair = i % 2 * 2;
      body(i % 2 * 8 + lane / 4, i / 2 * 8 + lane % 4 * 2, halves[i / 2][pair], halves[i / 2][pair + 1]);
    }
  }
};

}  // namespace peftrun::kernels::cuda
