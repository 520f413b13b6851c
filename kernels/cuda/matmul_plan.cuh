#pragma once

#include "kernels/cuda/matmul_steps.hpp"
#include "kernels/cuda/matrix_reader.cuh"
#include "kernels/cuda/rows.cuh"

// How the kernels of PackedMatmul cut the result into tiles, one to a block. A tile has rows of one expert,
// and columns of one range. Tiles are numbered across and then down, so the blocks that run together find
// their rows and their expert's weights in the L2 cache.
namespace peftrun::kernels::cuda {

// Shared memory starts with the levels, and then the tile's rows.
constexpr int kMatmulHeadFloats = kLevelFloats + 4;

constexpr int64_t width_of_range(const PackedMatmul& call, int range) {
  const PackedMatrix& weights = call.terms[call.ranges[range].end_term - 1].weights;
  return call.transposed ? weights.columns : weights.rows;
}

constexpr int depth_of_term(const PackedMatmul& call, int term) {
  const PackedMatrix& weights = call.terms[term].weights;
  return static_cast<int>(call.transposed ? weights.rows : weights.columns);
}

struct MatmulPlan {
  MatrixLayout layouts[PackedMatmul::kMostTerms];
  bool has_chunks[PackedMatmul::kMostTerms] = {};  // Whether a term's activations are whole aligned chunks.
  int64_t tiles_across = 0;
  int64_t tiles = 0;  // At most: the host does not know how the rows fall to the experts.

  static MatmulPlan of(const PackedMatmul& call, int tile_rows, int tile_columns, int run_length) {
    MatmulPlan plan;
    for (int range = 0, term = 0; range < call.range_count; ++range) {
      plan.tiles_across += divide_up(width_of_range(call, range), tile_columns);
      for (; term < call.ranges[range].end_term; ++term) {
        const auto& [left, weights] = call.terms[term];
        plan.layouts[term] = MatrixLayout::of(weights, call.type, run_length);
        plan.has_chunks[term] = reinterpret_cast<uintptr_t>(left.data) % kWideBytes == 0 &&
                                left.stride % kChunkElements == 0 &&
                                depth_of_term(call, term) % kChunkElements == 0;
        // Only the general code copes with other activations.
        if (!plan.has_chunks[term]) plan.layouts[term].format = Format::kAny;
      }
    }
    const int64_t experts = std::min(call.groups.experts, call.groups.rows);
    plan.tiles = (call.groups.rows + experts * (tile_rows - 1)) / tile_rows * plan.tiles_across;
    return plan;
  }
};

struct MatmulTile {
  int expert = 0;
  int64_t first_row = 0;
  int rows = 0;  // None if the tile is beyond the last.
  int range = 0;
  int first_term = 0;
  int first_column = 0;  // Within the range.
  int columns = 0;
  int64_t y_column = 0;

  __device__ float bias(const PackedMatmul& call, int column) const {
    const PackedMatmul::Range& own = call.ranges[range];
    if (own.bias == nullptr) return 0;
    const char* values = static_cast<const char*>(own.bias) + expert * own.bias_expert_bytes;
    return widen_bits(load_bits(values, first_column + column, own.bias_type), own.bias_type);
  }
  template <class T>
  __device__ T* y_row(const PackedMatmul& call, int row) const {
    return static_cast<T*>(call.y) + (first_row + row) * call.y_stride + y_column;
  }
};

// One warp writes the expert, the first row and the row count of the `wanted`th tile down. Each lane counts
// the tiles of some experts, and the lane whose experts hold that one then looks for it.
template <int kRows>
__device__ void find_expert_rows(const ExpertRows& groups, int wanted, int* found) {
  const int lane = static_cast<int>(threadIdx.x);
  const auto experts = static_cast<int>(groups.experts);
  const int share = (experts + kWarpSize - 1) / kWarpSize;
  const auto tiles_of = [&](int expert) {
    return static_cast<int>((static_cast<uint32_t>(rows_of_expert(groups, expert).count) + kRows - 1) /
                            kRows);
  };
  int own = 0;
#pragma unroll 4
  for (int expert = lane * share; expert < min((lane + 1) * share, experts); ++expert)
    own += tiles_of(expert);
  int all = own;
  for (int distance = 1; distance < kWarpSize; distance *= 2) {
    const int others = __shfl_xor_sync(kAllLanes, all, distance);
    if ((lane & distance) != 0) wanted -= others;
    all += others;
  }
  if (lane == 0 && wanted >= all) found[2] = 0;
  if (wanted < 0 || wanted >= own) return;
  int expert = lane * share;
  for (; wanted >= tiles_of(expert); ++expert) wanted -= tiles_of(expert);
  const RowSpan span = rows_of_expert(groups, expert);
  found[0] = expert;
  found[1] = static_cast<int>(span.first) + wanted * kRows;
  found[2] = min(static_cast<int>(span.count) - wanted * kRows, kRows);
}

// The whole block must call it. It has a barrier, and there must be another before the next call.
template <int kRows, int kColumns>
__device__ __forceinline__ MatmulTile find_tile(const PackedMatmul& call, const MatmulPlan& plan,
                                                int64_t index) {
  const int64_t down = index / plan.tiles_across;
  auto* const found = reinterpret_cast<int*>(block_memory + kLevelFloats);
  const bool has_experts = call.groups.offsets != nullptr;
  if (has_experts && threadIdx.x < kWarpSize)
    find_expert_rows<kRows>(call.groups, static_cast<int>(down), found);
  __syncthreads();
  MatmulTile tile;
  tile.expert = has_experts ? found[0] : 0;
  tile.first_row = has_experts ? found[1] : down * kRows;
  const int64_t rows = has_experts ? found[2] : call.groups.rows - tile.first_row;
  tile.rows = rows < kRows ? static_cast<int>(rows) : kRows;

  int64_t column = (index - down * plan.tiles_across) * kColumns;
  for (; column >= width_of_range(call, tile.range); ++tile.range) {
    column -= divide_up(width_of_range(call, tile.range), kColumns) * kColumns;
    tile.y_column += width_of_range(call, tile.range);
    tile.first_term = call.ranges[tile.range].end_term;
  }
  tile.first_column = static_cast<int>(column);
  tile.columns = min(static_cast<int>(width_of_range(call, tile.range) - column), kColumns);
  tile.y_column += column;
  return tile;
}

void enqueue_few_rows(const Queue& queue, const PackedMatmul& call);
void enqueue_float32(const Queue& queue, const PackedMatmul& call);

}  // namespace peftrun::kernels::cuda
