#include "kernels/cuda/matrix_reader.cuh"
#include "kernels/cuda/rows.cuh"

// A block belongs to one piece. A thread owns the same chunk of a few rows, so a warp's stores are
// contiguous. It requests all its codes before it uses one: they are too few bytes to hide the latency of
// reading them otherwise.
namespace peftrun::kernels::cuda {
namespace {

constexpr int kUnpackedRows = 4;

struct UnpackPlan {
  MatrixLayout layouts[Unpack::kMostPieces];
  int64_t first_blocks[Unpack::kMostPieces + 1] = {};
};

template <class T>
__global__ void __launch_bounds__(kBlockThreads, 3)
    unpack(const __grid_constant__ Unpack call, const __grid_constant__ UnpackPlan plan) {
  constexpr int kStoreElements = kWideBytes / sizeof(T);
  store_levels();
  __syncthreads();
  int index = 0;
  for (int64_t block = blockIdx.x; block < plan.first_blocks[call.count]; block += gridDim.x) {
    while (block >= plan.first_blocks[index + 1]) ++index;
    const Unpack::Piece& piece = call.pieces[index];
    const int64_t item = (block - plan.first_blocks[index]) * kBlockThreads + threadIdx.x;
    const int64_t row_chunks = divide_up(piece.matrix.columns, kChunkElements);
    const int64_t band = item / row_chunks;
    if (band * kUnpackedRows >= piece.matrix.rows) continue;
    const auto first_row = static_cast<uint32_t>(band * kUnpackedRows);
    const auto column = static_cast<uint32_t>(item - band * row_chunks) * kChunkElements;
    const auto columns_left = static_cast<int>(piece.matrix.columns - column);

    with_reader<T, kChunkElements>(piece.matrix, plan.layouts[index], 0, [&](const auto& reader) {
      FetchedRun runs[kUnpackedRows] = {};
#pragma unroll
      for (int k = 0; k < kUnpackedRows; ++k) reader.fetch(runs[k], first_row + k, column);
#pragma unroll
      for (int k = 0; k < kUnpackedRows; ++k) {
        if (band * kUnpackedRows + k >= piece.matrix.rows) break;
        const auto words = reader.decode(runs[k], first_row + k, column);
        T* const to = static_cast<T*>(piece.weights) + (first_row + k) * piece.stride + column;
#pragma unroll
        for (int i = 0; i < kChunkElements; i += kStoreElements)
          store_chunk(to + i, chunk_of(words, i / kStoreElements), columns_left - i);
      }
    });
  }
}

}  // namespace

void enqueue(const Queue& queue, const Unpack& call) {
  UnpackPlan plan;
  for (int i = 0; i < call.count; ++i) {
    const PackedMatrix& matrix = call.pieces[i].matrix;
    const int64_t items = divide_up(matrix.rows, kUnpackedRows) * divide_up(matrix.columns, kChunkElements);
    plan.layouts[i] = MatrixLayout::of(matrix, call.type, kChunkElements);
    plan.first_blocks[i + 1] = plan.first_blocks[i] + divide_up(items, kBlockThreads);
  }
  const auto kernel = call.type == Type::kFloat32   ? unpack<float>
                      : call.type == Type::kFloat16 ? unpack<__half>
                                                    : unpack<__nv_bfloat16>;
  queue.launch("unpack", kernel, {plan.first_blocks[call.count], kBlockThreads, kLevelFloats}, call, plan);
}

}  // namespace peftrun::kernels::cuda
