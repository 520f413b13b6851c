#include "kernels/cuda/delta_scans.cuh"

namespace peftrun::kernels::cuda {
namespace {

struct Preparation {
  DeltaInputs in;
  float* scratch;
};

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
    queue.launch("delta_rule_scan", delta_rule_scan<ChunkHead<decltype(element)>>,
                 {ScanItem::count(call.in), kBlockThreads, kScanSharedFloats}, call);
  });
}

}  // namespace peftrun::kernels::cuda
