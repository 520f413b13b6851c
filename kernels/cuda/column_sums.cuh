#pragma once

#include "kernels/cuda/launch.cuh"

// Sums of columns over parts of a matrix's rows. A block takes a part, as wide as one access by a warp. Each
// warp sums some of the rows, and the warps' sums meet in shared memory.
namespace peftrun::kernels::cuda {

constexpr int kSummingWarps = kBlockThreads / kWarpSize;

template <class A>
constexpr int kSummedColumns = A::kLanes * kWarpSize;

template <class A>
Grid grid_for_column_sums(int64_t parts, int64_t width) {
  return {parts * divide_up(width, kSummedColumns<A>), kBlockThreads, kSummingWarps * kSummedColumns<A>};
}

// Fills `sums`, [parts, width]. warp_sums(part, column) gives those of the calling warp's rows.
template <class A, class WarpSums>
__device__ void sum_columns(int64_t parts, int64_t width, float* sums, const WarpSums& warp_sums) {
  constexpr int kColumns = kSummedColumns<A>;
  static_assert(kColumns <= kBlockThreads);
  const int64_t tiles_across = divide_up(width, kColumns);
  for (int64_t tile = blockIdx.x; tile < parts * tiles_across; tile += gridDim.x) {
    const int64_t part = tile / tiles_across;
    const int64_t first_column = (tile - part * tiles_across) * kColumns;
    const int64_t column = first_column + int64_t{threadIdx.x % kWarpSize} * A::kLanes;
    if (column < width) {
      const auto partial = warp_sums(part, column);
      // Shared memory is [kSummingWarps, kColumns].
      for (int i = 0; i < A::kLanes; ++i) block_memory[threadIdx.x * A::kLanes + i] = partial[i];
    }
    __syncthreads();
    if (const int64_t own = threadIdx.x; own < kColumns && first_column + own < width) {
      float sum = 0;
      for (int warp = 0; warp < kSummingWarps; ++warp) sum += block_memory[int64_t{warp} * kColumns + own];
      sums[part * width + first_column + own] = sum;
    }
    __syncthreads();  // The next tile writes to the same memory.
  }
}

}  // namespace peftrun::kernels::cuda
