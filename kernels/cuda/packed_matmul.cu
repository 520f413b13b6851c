#include "kernels/cuda/matmul_plan.cuh"
#include "kernels/cuda/stages.cuh"

// The 16-bit matmul of many rows. Four warps take a quarter each of a 128 x 128 tile. Activations are copied
// to shared memory two stages ahead. Each thread fetches a line of weights one stage ahead, and dequantizes
// it on its way to shared memory, while the multiprocessor's other block has the tensor cores.
namespace peftrun::kernels::cuda {
namespace {

constexpr int kQuarter = kManyRowsSteps.rows;
constexpr int kQuarterSquares = kQuarter / kSquareSide;
constexpr int kSide = 2 * kQuarter;
constexpr int kTileThreads = kSide;
constexpr int kStageChunks = kSide * kLineChunks;
constexpr int kLeftStages = 3;
constexpr int kWeightStages = 2;
constexpr int kResultPitch = kSide / kChunkElements + 1;  // In chunks. It spreads a column over the banks.
constexpr int kBiasStart = 96;                            // In floats, as the next is.
constexpr int kStagesStart = kBiasStart + kSide;
static_assert(kManyRowsSteps.columns == kSquareSide && kManyRowsSteps.depth == kLineElements);
static_assert(kBiasStart >= kMatmulHeadFloats && kStagesStart % 32 == 0);
static_assert(kSide * kResultPitch <= (kLeftStages + kWeightStages) * kStageChunks);

__device__ uint4* stage_memory() { return reinterpret_cast<uint4*>(block_memory + kStagesStart); }

// NOLINTBEGIN(bugprone-implicit-widening-of-multiplication-result): shared memory has 32-bit addresses.
template <class T>
class TileProduct {
 public:
  __device__ TileProduct(const PackedMatmul& call, const MatmulTile& tile) : call_(call), tile_(tile) {}

  // It ends with a barrier.
  __device__ __forceinline__ void add_term(const MatmulPlan& plan, int term) {
    const int depth = depth_of_term(call_, term);
    const int steps = static_cast<int>(divide_up(depth, kLineElements));

    // Four neighbours copy a line of activations. Those past the last row repeat it.
    constexpr int kLinesAtOnce = kTileThreads / kLineChunks;
    const int left_line = thread() / kLineChunks;
    const int left_chunk = thread() % kLineChunks;
    const uint16_t* left_rows[kLineChunks] = {};
#pragma unroll
    for (int i = 0; i < kLineChunks; ++i) {
      const int row = min(left_line + i * kLinesAtOnce, tile_.rows - 1);
      left_rows[i] = row_start<uint16_t>(call_.terms[term].left, tile_.first_row + row);
    }

    // Transposed, a warp reads 8 rows, and 8 neighbours store to neighbouring lines.
    const int level = thread() / kWarpSize * 8 + thread() % 8;
    const int panel = thread() % kWarpSize / 8 * kLineElements;
    const int weight_line = call_.transposed ? panel + level : thread();
    const uint32_t first_line = tile_.first_column + (call_.transposed ? panel : thread());
    const auto row_at = [&](uint32_t step) {
      return call_.transposed ? step * kLineElements + level : first_line;
    };
    const auto column_at = [&](uint32_t step) {
      return call_.transposed ? first_line : step * kLineElements;
    };
    const int whole_steps = plan.has_chunks[term] ? depth / kLineElements : 0;
    FetchedRun run{};

    // As unsigned numbers, the steps before the first lie outside the matrix.
#pragma unroll 1
    for (int step = 1 - kLeftStages; step < steps; ++step) {
      with_reader<T, kLineElements>(
          call_.terms[term].weights, plan.layouts[term], tile_.expert, [&](const auto& reader) {
            const auto weights = reader.decode(run, row_at(step), column_at(step));
            reader.fetch(run, row_at(step + 1), column_at(step + 1));
#pragma unroll
            for (int chunk = 0; chunk < kLineChunks; ++chunk)
              weight_stage(step)[chunk_place(weight_line, chunk)] = chunk_of(weights, chunk);
          });
      await_copies<kLeftStages - 2>();
      __syncthreads();
      const int ahead = step + kLeftStages - 1;
      const int first = ahead * kLineElements + left_chunk * kChunkElements;
      uint4* const to = left_stage(ahead) + chunk_place(left_line, left_chunk);
      if (ahead < whole_steps) {
#pragma unroll
        for (int i = 0; i < kLineChunks; ++i)
          start_copy(&to[i * kTileThreads], reinterpret_cast<const uint4*>(left_rows[i] + first));
      } else if (ahead < steps) {
#pragma unroll
        for (int i = 0; i < kLineChunks; ++i)
          copy_chunk(&to[i * kTileThreads], left_rows[i] + first, depth - first);
      }
      commit_copies();
      if (step < 0 || first_row() >= tile_.rows) continue;
      call_.transposed ? multiply<true>(step) : multiply<false>(step);
    }
    __syncthreads();
  }

  // Through shared memory, so that 16 neighbours store a row.
  __device__ __forceinline__ void store() {
    const float* const bias = block_memory + kBiasStart;
    auto* const words = reinterpret_cast<uint32_t*>(stage_memory());
#pragma unroll
    for (int square = 0; square < kQuarterSquares * kQuarterSquares; ++square) {
      const int top = first_row() + square / kQuarterSquares * kSquareSide;
      const int start = first_column() + square % kQuarterSquares * kSquareSide;
      if (top >= tile_.rows || start >= tile_.columns) continue;
      sums_[square / kQuarterSquares][square % kQuarterSquares].for_each_pair(
          [&](int row, int column, float sum, float next) {
            words[(top + row) * kResultPitch * 4 + start / 2 + column / 2] =
                narrow_pair<T>(sum + bias[start + column], next + bias[start + column + 1]);
          });
    }
    __syncthreads();
    constexpr int kRowChunks = kSide / kChunkElements;
    const int chunk = thread() % kRowChunks;
    const int column = chunk * kChunkElements;
    if (column >= tile_.columns) return;
#pragma unroll 2
    for (int row = thread() / kRowChunks; row < tile_.rows; row += kTileThreads / kRowChunks) {
      store_chunk(tile_.y_row<T>(call_, row) + column, stage_memory()[row * kResultPitch + chunk],
                  tile_.columns - column);
    }
  }

 private:
  __device__ static int thread() { return static_cast<int>(threadIdx.x % kTileThreads); }
  __device__ static int first_row() { return thread() / kWarpSize / 2 * kQuarter; }
  __device__ static int first_column() { return thread() / kWarpSize % 2 * kQuarter; }
  __device__ static uint4* left_stage(uint32_t step) {
    return &stage_memory()[step % kLeftStages * kStageChunks];
  }
  __device__ static uint4* weight_stage(uint32_t step) {
    return &stage_memory()[(kLeftStages + step % kWeightStages) * kStageChunks];
  }

  template <bool kTransposed>
  __device__ __forceinline__ void multiply(int step) {
    const int columns = tile_.columns - first_column();
    // The first call has no branch left in it, so its loads overlap its multiplications.
    if (columns >= kQuarter) return multiply<kTransposed>(step, kQuarter);
    if (columns > 0) multiply<kTransposed>(step, columns);
  }

  template <bool kTransposed>
  __device__ __forceinline__ void multiply(int step, int columns) {
    const uint4* const left = &left_stage(step)[first_row() * kLineChunks];
    const uint4* const weights = &weight_stage(step)[first_column() * kLineChunks];
#pragma unroll
    for (int level = 0; level < kLineElements; level += kSquareSide) {
      uint4 lefts[kQuarterSquares];
#pragma unroll
      for (int i = 0; i < kQuarterSquares; ++i)
        lefts[i] = load_square<Side::kLeft, false>(left, i * kSquareSide, level);
#pragma unroll
      for (int j = 0; j < kQuarterSquares; ++j) {
        if (j * kSquareSide >= columns) continue;
        const uint4 right = load_square<Side::kRight, kTransposed>(weights, j * kSquareSide, level);
#pragma unroll
        for (int i = 0; i < kQuarterSquares; ++i) sums_[i][j].template add_product<T>(lefts[i], right);
      }
    }
  }

  const PackedMatmul& call_;
  const MatmulTile& tile_;
  SquareSums sums_[kQuarterSquares][kQuarterSquares];
};
// NOLINTEND(bugprone-implicit-widening-of-multiplication-result)

template <class T>
__global__ void __launch_bounds__(kTileThreads, 2)
    multiply_many_rows(const __grid_constant__ PackedMatmul call, const __grid_constant__ MatmulPlan plan) {
  store_levels();
  for (int64_t index = blockIdx.x; index < plan.tiles; index += gridDim.x) {
    const MatmulTile tile = find_tile<kSide, kSide>(call, plan, index);
    if (tile.rows == 0) return;
    const auto column = static_cast<int>(threadIdx.x);
    block_memory[kBiasStart + column] = column < tile.columns ? tile.bias(call, column) : 0;
    TileProduct<T> product(call, tile);
#pragma unroll 1
    for (int term = tile.first_term; term < call.ranges[tile.range].end_term; ++term)
      product.add_term(plan, term);
    product.store();
  }
}

}  // namespace

void enqueue(const Queue& queue, const PackedMatmul& call) {
  if (call.type == Type::kFloat32) return enqueue_float32(queue, call);
  const int64_t few_rows =
      std::max(int64_t{PackedMatmul::kFewRows}, call.groups.experts * kFewRowsSteps.rows);
  if (!call.transposed && call.groups.rows <= few_rows) return enqueue_few_rows(queue, call);
  const MatmulPlan plan = MatmulPlan::of(call, kSide, kSide, kLineElements);
  const Grid grid{plan.tiles, kTileThreads, kStagesStart + (kLeftStages + kWeightStages) * kStageChunks * 4};
  const auto kernel =
      call.type == Type::kFloat16 ? multiply_many_rows<__half> : multiply_many_rows<__nv_bfloat16>;
  queue.launch("multiply_many_rows", kernel, grid, call, plan);
}

}  // namespace peftrun::kernels::cuda
