#include "kernels/cuda/matmul_plan.cuh"

// The 16-bit matmul of decoding, which waits for the weights' bytes. A block takes 16 rows of weights, and
// its warps take turns along the depth. The weights go from registers straight to the tensor cores, as the
// left factor. A sum may take its levels in any order, so lane 4g + t simply supplies the t-th run of rows g
// and g + 8, and the same levels of the activations' row g.
namespace peftrun::kernels::cuda {
namespace {

constexpr int kRunLength = 32;
constexpr int kRunChunks = kRunLength / kChunkElements;
constexpr int kBandRows = kFewRowsSteps.rows;
constexpr int kMostRows = PackedMatmul::kFewRows;
constexpr int kBands = kMostRows / kBandRows;
constexpr int kStripColumns = kFewRowsSteps.columns;
constexpr int kTurnDepth = kFewRowsSteps.depth;
constexpr int kMostStripWarps = 16;
static_assert(kTurnDepth == 4 * kRunLength);

// `count` elements exist, and the others are zero.
__device__ __forceinline__ void load_run(uint4 (&chunks)[kRunChunks], const uint16_t* from, int count,
                                         bool has_chunks) {
  if (has_chunks) {
#pragma unroll
    for (int i = 0; i < kRunChunks; ++i)
      chunks[i] = i * kChunkElements < count ? __ldg(reinterpret_cast<const uint4*>(from) + i) : uint4{};
  } else {
#pragma unroll
    for (int i = 0; i < kRunChunks; ++i) {
      const int first = i * kChunkElements;
      chunks[i] = load_chunk_singly(from + first, count - first);
    }
  }
}

template <class T, class Reader>
__device__ __forceinline__ void add_strip_term(float (&sums)[kBands][4], const Reader& reader,
                                               const Rows& left, bool has_chunks, int depth,
                                               const MatmulTile& tile) {
  const auto lane = static_cast<int>(threadIdx.x % kWarpSize);
  const auto stride = static_cast<int>(blockDim.x / kWarpSize * kTurnDepth);
  const uint32_t row = tile.first_column + lane / 4;
  const auto first_turn = static_cast<int>(threadIdx.x / kWarpSize * kTurnDepth);
  FetchedRun upper_run{};
  FetchedRun lower_run{};
  const auto fetch = [&](int turn) {
    reader.fetch(upper_run, row, turn + lane % 4 * kRunLength);
    reader.fetch(lower_run, row + 8, turn + lane % 4 * kRunLength);
  };
  // The general code has no registers to spare for fetching a turn ahead.
  if (!Reader::kIsAny) fetch(first_turn);
#pragma unroll 1
  for (int turn = first_turn; turn < depth; turn += stride) {
    const int level = turn + lane % 4 * kRunLength;
    if (Reader::kIsAny) {
      upper_run = lower_run = {};
      fetch(turn);
    }
    const auto upper = reader.decode(upper_run, row, level);
    const auto lower = reader.decode(lower_run, row + 8, level);
    if (!Reader::kIsAny) fetch(turn + stride);
#pragma unroll
    for (int band = 0; band < kBands; ++band) {
      if (band * kBandRows >= tile.rows) break;
      uint4 chunks[kRunChunks];
      // Past the last row, read that one again.
      const int64_t left_row = tile.first_row + min(band * kBandRows + lane / 4, tile.rows - 1);
      load_run(chunks, row_start<uint16_t>(left, left_row) + level, depth - level,
               has_chunks || !Reader::kIsAny);
#pragma unroll
      for (int i = 0; i < kRunChunks; ++i) {
        const uint4 top = chunk_of(upper, i);
        const uint4 bottom = chunk_of(lower, i);
        multiply_add<T>(sums[band], {top.x, bottom.x, top.y, bottom.y}, chunks[i].x, chunks[i].y);
        multiply_add<T>(sums[band], {top.z, bottom.z, top.w, bottom.w}, chunks[i].z, chunks[i].w);
      }
    }
  }
}

template <class T>
__global__ void __launch_bounds__(kMostStripWarps* kWarpSize)
    multiply_few_rows(const __grid_constant__ PackedMatmul call, const __grid_constant__ MatmulPlan plan) {
  constexpr int kWarpFloats = kMostRows * kStripColumns;
  float* const parts = block_memory + kMatmulHeadFloats;  // [warps, kMostRows, kStripColumns]
  const auto thread = static_cast<int>(threadIdx.x);
  const auto threads = static_cast<int>(blockDim.x);
  store_levels();
  for (int64_t index = blockIdx.x; index < plan.tiles; index += gridDim.x) {
    const MatmulTile tile = find_tile<kMostRows, kStripColumns>(call, plan, index);
    if (tile.rows == 0) return;
    float sums[kBands][4] = {};
#pragma unroll 1
    for (int term = tile.first_term; term < call.ranges[tile.range].end_term; ++term) {
      with_reader<T, kRunLength>(call.terms[term].weights, plan.layouts[term], tile.expert,
                                 [&](const auto& reader) {
                                   add_strip_term<T>(sums, reader, call.terms[term].left,
                                                     plan.has_chunks[term], depth_of_term(call, term), tile);
                                 });
    }

#pragma unroll
    for (int i = 0; i < kBands * 4; ++i) {
      const int row = i / 4 * kBandRows + thread % 4 * 2 + i % 2;
      const int column = i / 2 % 2 * 8 + thread % kWarpSize / 4;
      if (row < tile.rows)
        parts[thread / kWarpSize * kWarpFloats + row * kStripColumns + column] = sums[i / 4][i % 4];
    }
    __syncthreads();
    const int column = thread % kStripColumns;
    if (column >= tile.columns) continue;
    for (int row = thread / kStripColumns; row < tile.rows; row += threads / kStripColumns) {
      float sum = tile.bias(call, column);
      for (int warp = 0; warp < threads / kWarpSize; ++warp)
        sum += parts[warp * kWarpFloats + row * kStripColumns + column];
      narrow(sum, tile.y_row<T>(call, row)[column]);
    }
  }
}

}  // namespace

void enqueue_few_rows(const Queue& queue, const PackedMatmul& call) {
  const MatmulPlan plan = MatmulPlan::of(call, kMostRows, kStripColumns, kRunLength);
  if (plan.tiles == 0) return;
  // Splits the depth until the grid has the warps that a large GPU holds at once. Beyond that, a warp with
  // more turns spends less of its time on starting and ending.
  constexpr int64_t kResidentWarps = 2048;
  int64_t turns = 1;
  for (int term = 0; term < call.ranges[call.range_count - 1].end_term; ++term)
    turns = std::max(turns, divide_up(depth_of_term(call, term), kTurnDepth));
  const int64_t wanted = std::clamp<int64_t>(divide_up(kResidentWarps, plan.tiles), 4, kMostStripWarps);
  const auto warps = static_cast<int>(std::min(wanted, turns));
  const Grid grid{plan.tiles, warps * kWarpSize, kMatmulHeadFloats + warps * kMostRows * kStripColumns};
  const auto kernel =
      call.type == Type::kFloat16 ? multiply_few_rows<__half> : multiply_few_rows<__nv_bfloat16>;
  queue.launch("multiply_few_rows", kernel, grid, call, plan);
}

}  // namespace peftrun::kernels::cuda
