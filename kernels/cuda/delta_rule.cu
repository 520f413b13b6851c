#include "kernels/cuda/delta_chunk.cuh"

namespace peftrun::kernels::cuda {
namespace {

struct Preparation {
  DeltaInputs in;
  float* scratch;
};

// Stores (I + lower)^-1, by forward substitution. Four threads share a column, and each keeps every fourth
// row of it in `inverse`, so they need no barrier.
__device__ void invert(View<float> lower, View<float> inverse, int count, View<float> result) {
  constexpr int kParts = kBlockThreads / kTileSide;
  const int column = static_cast<int>(threadIdx.x) / kParts;
  const int part = static_cast<int>(threadIdx.x) % kParts;
  const int warp_column = static_cast<int>(threadIdx.x) / kWarpSize * (kWarpSize / kParts);
  if (warp_column >= count) return;
  for (int row = 0; row < count; ++row) {
    float sum = 0;
    if (row > warp_column) {
      for (int m = warp_column + part; m < row; m += kParts) sum += lower(row, m) * inverse(m, column);
      for (int distance = 1; distance < kParts; distance *= 2)
        sum += __shfl_xor_sync(kAllLanes, sum, distance);
    }
    if (row % kParts == part) result.at(row, column) = inverse.at(row, column) = row == column ? 1 : -sum;
  }
}

template <class T>
__global__ void __launch_bounds__(kBlockThreads, 2) delta_rule_prepare(const Preparation call) {
  const DeltaInputs& in = call.in;
  const float* const q_scales = shared_vector(SharedVector::kQScales);
  const float* const k_scales = shared_vector(SharedVector::kKScales);
  const float* const beta = shared_vector(SharedVector::kBeta);
  const View<float> decays = shared_square(1);
  for (int64_t item = blockIdx.x; item < Chunk::numbers(in) * in.shape.value_heads; item += gridDim.x) {
    const ChunkHead<T> c{in, call.scratch, Chunk::numbered(in, item / in.shape.value_heads),
                         item % in.shape.value_heads};
    const int count = c.chunk.count;
    if (count <= 0) continue;
    c.load_gates();
    if (const auto token = static_cast<int>(threadIdx.x); token < count) {
      const float from_start = shared_vector(SharedVector::kDecay)[0] * decays(token, 0);
      c.from_start()[token] = from_start;
      c.q_reads()[token] = from_start * q_scales[token];
      c.k_reads()[token] = from_start * k_scales[token];
      c.k_writes()[token] = decays(count - 1, token) * beta[token] * k_scales[token];
    }
    const auto store_pairs = [&](View<const T> x, const float* scales, View<float> to) {
      Tile dots(count, count);
      dots.add_product(x, c.k().transposed(), c.key_size());
      dots.for_each([&](const Element& e) {
        dots[e] *= scales[e.row] * k_scales[e.column] * decays(e.row, e.column) * beta[e.column];
      });
      dots.store(to);
    };
    store_pairs(c.q(), q_scales, c.attention());
    store_pairs(c.k(), k_scales, shared_square());
    __syncthreads();
    invert(shared_square(), shared_square(1), count, c.solver());
    __syncthreads();  // The next chunk writes to the same memory.
  }
}

template <class T>
__global__ void __launch_bounds__(kBlockThreads, kMinScanBlocks) delta_rule_scan(const DeltaRule call) {
  const DeltaInputs& in = call.in;
  for (int64_t number = blockIdx.x; number < ScanItem::count(in); number += gridDim.x) {
    const ScanItem item = ScanItem::numbered(in, number);
    float* const kept =
        call.states == nullptr
            ? nullptr
            : call.states + (item.sequence * in.shape.value_heads + item.head) * in.shape.state_size();
    for (int index = 0; index < item.chunks; ++index) {
      const ChunkHead<T> c{in, call.scratch, Chunk::at(in, item.sequence, index), item.head};
      View<float> entering = c.entering_in(call.chunk_states);
      View<float> leaving = c.leaving_in(call.chunk_states);
      if (c.chunk.is_first) entering.data = kept;
      if (c.chunk.is_last) leaving.data = kept;
      const View<float> delta = shared_square();
      c.delta(entering, item.column, item.columns).store(delta);

      Tile output(c.chunk.count, item.columns);
      if (entering.data != nullptr) {
        output.add_product(c.q(), entering.from(0, item.column), c.key_size());
        output.scale_rows(c.q_reads());
      }
      output.add_product(c.attention(), delta, c.chunk.count);
      output.store(c.output_in(static_cast<T*>(call.output)).from(0, item.column));

      for (int key = 0; key < c.key_size() && leaving.data != nullptr; key += kTileSide) {
        Tile next(tile_extent(c.key_size(), key), item.columns);
        if (entering.data != nullptr) {
          const float decay = c.whole_decay();
          next.for_each(
              [&](const Element& e) { next[e] = decay * entering(key + e.row, item.column + e.column); });
        }
        next.add_product(c.k().from(0, key).transposed(), delta, c.chunk.count, c.k_writes());
        next.store(leaving.from(key, item.column));
      }
    }
  }
}

}  // namespace

void prepare_chunks(const Queue& queue, const DeltaInputs& in, float* scratch) {
  const Grid grid{Chunk::numbers(in) * in.shape.value_heads, kBlockThreads, kChunkSharedFloats};
  with_element(in.type, [&](auto element) {
    queue.launch("delta_rule_prepare", delta_rule_prepare<decltype(element)>, grid, Preparation{in, scratch});
  });
}

void enqueue(const Queue& queue, const DeltaRule& call) {
  prepare_chunks(queue, call.in, call.scratch);
  with_element(call.in.type, [&](auto element) {
    queue.launch("delta_rule_scan", delta_rule_scan<decltype(element)>,
                 {ScanItem::count(call.in), kBlockThreads, kScanSharedFloats}, call);
  });
}

}  // namespace peftrun::kernels::cuda
