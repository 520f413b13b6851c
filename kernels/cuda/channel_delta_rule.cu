#include "kernels/cuda/channel_delta_chunk.cuh"

namespace peftrun::kernels::cuda {
namespace {

struct ChannelPreparation {
  DeltaInputs in;
  float* scratch;
};

// A thread takes a channel.
template <class T>
__device__ void apply_decays(const ChannelHead<T>& c) {
  const float* const q_scales = shared_vector(SharedVector::kQScales);
  const float* const k_scales = shared_vector(SharedVector::kKScales);
  for (auto key = static_cast<int>(threadIdx.x); key < c.key_size(); key += kBlockThreads) {
    float since_start = 1;
    float until_end = 1;
    for (int i = 0, j = c.chunk.count - 1; j >= 0; ++i, --j) {
      since_start *= expf(c.log_decay()(i, key));
      c.since_start().at(i, key) = since_start;
      c.reading_q().at(i, key) = since_start * q_scales[i] * c.q()(i, key);
      c.reading_k().at(i, key) = since_start * k_scales[i] * c.k()(i, key);
      c.writing_k().at(j, key) = until_end * k_scales[j] * c.k()(j, key);
      until_end *= expf(c.log_decay()(j, key));
    }
  }
}

// The pairs are summed over slabs of channels, whose q, k and decays lie before the second square. Four
// threads share a column, and each keeps its part of that key in registers as it decays down the rows.
constexpr int kColumnThreads = kBlockThreads / kTileSide;
constexpr int kThreadChannels = 8;
constexpr int kSlabChannels = kColumnThreads * kThreadChannels;
constexpr int kSlabFloats = kTileSide * kSlabChannels;
static_assert(3 * kSlabFloats <= kScanSharedFloats);

template <class T>
__device__ void load_slab(const ChannelHead<T>& c, int first_key) {
  for (auto at = static_cast<int>(threadIdx.x); at < c.chunk.count * kSlabChannels; at += kBlockThreads) {
    const int row = at / kSlabChannels;
    const int key = first_key + at % kSlabChannels;
    const bool exists = key < c.key_size();
    block_memory[at] = exists ? c.q()(row, key) * shared_vector(SharedVector::kQScales)[row] : 0;
    block_memory[kSlabFloats + at] =
        exists ? c.k()(row, key) * shared_vector(SharedVector::kKScales)[row] : 0;
    block_memory[2 * kSlabFloats + at] = exists ? expf(c.log_decay()(row, key)) : 0;
  }
}

__device__ void add_slab_to_pairs(int count, bool starts) {
  using Four = Pack<float, 4>;
  const int column = static_cast<int>(threadIdx.x) / kColumnThreads;
  const int part = static_cast<int>(threadIdx.x) % kColumnThreads;
  const int warp_column = static_cast<int>(threadIdx.x) / kWarpSize * (kWarpSize / kColumnThreads);
  float decayed[kThreadChannels] = {};
  for (int row = warp_column; row < count; ++row) {
    float by_q = 0;
    float by_k = 0;
#pragma unroll
    for (int first = 0; first < kThreadChannels; first += 4) {
      const int at = row * kSlabChannels + part * kThreadChannels + first;
      const Four q = *reinterpret_cast<const Four*>(&block_memory[at]);
      const Four k = *reinterpret_cast<const Four*>(&block_memory[kSlabFloats + at]);
      const Four decay = *reinterpret_cast<const Four*>(&block_memory[2 * kSlabFloats + at]);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        decayed[first + i] = row == column ? k[i] : decayed[first + i] * decay[i];
        by_q += q[i] * decayed[first + i];
        by_k += k[i] * decayed[first + i];
      }
    }
    for (int distance = 1; distance < kColumnThreads; distance *= 2) {
      by_q += __shfl_xor_sync(kAllLanes, by_q, distance);
      by_k += __shfl_xor_sync(kAllLanes, by_k, distance);
    }
    if (part == 0 && row >= column) pair_by_q(row, column) = starts ? by_q : by_q + pair_by_q(row, column);
    if (part == 1 && row > column) pair_by_k(row, column) = starts ? by_k : by_k + pair_by_k(row, column);
  }
}

template <class T>
__global__ void __launch_bounds__(kBlockThreads, 2)
    channel_delta_rule_prepare(const ChannelPreparation call) {
  const DeltaInputs& in = call.in;
  const float* const beta = shared_vector(SharedVector::kBeta);
  const int64_t heads = in.shape.value_heads;
  for (int64_t item = blockIdx.x; item < Chunk::numbers(in) * heads; item += gridDim.x) {
    const ChannelHead<T> c{{in, call.scratch, Chunk::numbered(in, item / heads), item % heads}};
    const int count = c.chunk.count;
    if (count <= 0) continue;
    c.load_token_factors();
    __syncthreads();
    if (const auto token = static_cast<int>(threadIdx.x); token < count) {
      c.q_reads()[token] = c.k_reads()[token] = 1;
      c.k_writes()[token] = beta[token];
    }
    apply_decays(c);
    for (int key = 0; key < c.key_size(); key += kSlabChannels) {
      load_slab(c, key);
      __syncthreads();
      add_slab_to_pairs(count, key == 0);
      __syncthreads();
    }
    Tile(count, count).for_each([&](const Element& e) {
      c.attention().at(e.row, e.column) = e.row >= e.column ? pair_by_q(e.row, e.column) * beta[e.column] : 0;
      shared_square().at(e.row, e.column) =
          e.row > e.column ? pair_by_k(e.row, e.column) * beta[e.column] : 0;
    });
    __syncthreads();
    invert(shared_square(), shared_square(1), count, c.solver());
    __syncthreads();  // The next chunk writes to the same memory.
  }
}

}  // namespace

void prepare_channel_chunks(const Queue& queue, const DeltaInputs& in, float* scratch) {
  with_element(in.type, [&](auto element) {
    queue.launch("channel_delta_rule_prepare", channel_delta_rule_prepare<decltype(element)>,
                 {Chunk::numbers(in) * in.shape.value_heads, kBlockThreads, kChunkSharedFloats},
                 ChannelPreparation{in, scratch});
  });
}

void enqueue(const Queue& queue, const ChannelDeltaRule& call) {
  const auto scan = past_channel_scratch<DeltaRule>(call);
  prepare_channel_chunks(queue, call.in, scan.scratch);
  with_element(call.in.type, [&](auto element) {
    queue.launch("delta_rule_scan", delta_rule_scan<ChannelHead<decltype(element)>>,
                 {ScanItem::count(call.in), kBlockThreads, kScanSharedFloats}, scan);
  });
}

}  // namespace peftrun::kernels::cuda
