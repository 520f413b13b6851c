#include "kernels/cuda/matmul_plan.cuh"
#include "kernels/cuda/tiles.cuh"

// Tensor cores would round float32 factors, so this multiplies without them. It gathers and dequantizes a
// slab of both factors into shared memory, a chunk to a thread, for tiles.cuh.
namespace peftrun::kernels::cuda {
namespace {

constexpr int kSlabDepth = kBlockThreads * kChunkElements / kTileSide;
constexpr int kSlabPitch = kSlabDepth + 1;
constexpr int kSlabFloats = kTileSide * kSlabPitch;

// tiles.cuh's stages lie over the levels and the tile's rows, so those are stored anew after each product.
__global__ void __launch_bounds__(kBlockThreads)
    multiply_float32(const __grid_constant__ PackedMatmul call, const __grid_constant__ MatmulPlan plan) {
  const View<float> left{block_memory + kStageFloats, kSlabPitch};
  const View<float> weights{left.data + kSlabFloats, kSlabPitch};  // [column of the result, level]
  const auto thread = static_cast<int>(threadIdx.x);
  const int line_chunks = (call.transposed ? kTileSide : kSlabDepth) / kChunkElements;
  const int line = thread / line_chunks;
  const int along = thread % line_chunks * kChunkElements;
  for (int64_t index = blockIdx.x; index < plan.tiles; index += gridDim.x) {
    const MatmulTile tile = find_tile<kTileSide, kTileSide>(call, plan, index);
    if (tile.rows == 0) return;
    Tile sums(tile.rows, tile.columns);
    for (int term = tile.first_term; term < call.ranges[tile.range].end_term; ++term) {
      const MatrixReader<float, kChunkElements> reader(call.terms[term].weights, plan.layouts[term],
                                                       tile.expert);
      for (int first = 0; first < depth_of_term(call, term); first += kSlabDepth) {
        const int depth = min(depth_of_term(call, term) - first, kSlabDepth);
        const uint32_t row = (call.transposed ? first : tile.first_column) + line;
        const uint32_t column = (call.transposed ? tile.first_column : first) + along;
        FetchedRun run{};
        reader.fetch(run, row, column);
        store_levels();
        const int level = thread % kSlabDepth;
        for (int i = thread / kSlabDepth; i < tile.rows && level < depth; i += kBlockThreads / kSlabDepth)
          left.at(i, level) = row_start<float>(call.terms[term].left, tile.first_row + i)[first + level];
        __syncthreads();
        const auto words = reader.decode(run, row, column);
#pragma unroll
        for (int i = 0; i < kChunkElements; ++i)
          (call.transposed ? weights.at(along + i, line) : weights.at(line, along + i)) =
              __uint_as_float(words[i]);
        sums.add_product(left, weights.transposed(), depth);
      }
    }
    sums.for_each([&](const Element& e) {
      tile.y_row<float>(call, e.row)[e.column] = sums[e] + tile.bias(call, e.column);
    });
    __syncthreads();  // Without depth there has been none since find_tile().
  }
}

}  // namespace

void enqueue_float32(const Queue& queue, const PackedMatmul& call) {
  const MatmulPlan plan = MatmulPlan::of(call, kTileSide, kTileSide, kChunkElements);
  const Grid grid{plan.tiles, kBlockThreads, kStageFloats + 2 * kSlabFloats};
  queue.launch("multiply_float32", multiply_float32, grid, call, plan);
}

}  // namespace peftrun::kernels::cuda
