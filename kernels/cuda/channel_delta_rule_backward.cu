#include "kernels/cuda/channel_delta_chunk.cuh"

namespace peftrun::kernels::cuda {
namespace {

// The header's three gradients, for one tile of the channels.
struct TokenGrads {
  Tile q;
  Tile k;
  Tile written;
};

// One head's gradients of q, k and the gates, in one chunk.
template <class T>
struct ChannelGrads : ChunkGrads<ChannelHead<T>> {
  using Base = ChunkGrads<ChannelHead<T>>;
  using Base::c, Base::call, Base::scratch, Base::output_grad, Base::v_grad, Base::delta;

  __device__ float unit_q(int token, int key) const {
    return c.q()(token, key) * shared_vector(SharedVector::kQScales)[token];
  }
  __device__ float unit_k(int token, int key) const {
    return c.k()(token, key) * shared_vector(SharedVector::kKScales)[token];
  }

  // Gq and Gk.
  __device__ void load_pair_grads() const {
    Tile by_q(c.chunk.count, c.chunk.count);
    Tile by_k(c.chunk.count, c.chunk.count);
    by_q.add_product(output_grad(), delta().transposed(), c.value_size());
    by_k.add_product(v_grad(), delta().transposed(), c.value_size());
    by_q.for_each([&](const Element& e) {
      if (e.row >= e.column) pair_by_q(e.row, e.column) = by_q[e];
      if (e.row > e.column) pair_by_k(e.row, e.column) = -by_k[e];
    });
  }

  // The first terms, without a and e. The shared vector kReads gets the first token's log-decay gradients.
  __device__ void through_states(int key, int keys, TokenGrads& grads) const {
    const View<const float> entering = c.entering_in(call.chunk_states);
    if (!c.chunk.is_last)
      grads.written.add_product(delta(), c.leaving_in(scratch.state_grads).from(key, 0).transposed(),
                                c.value_size());
    if (!c.chunk.is_first) {
      grads.q.add_product(output_grad(), entering.from(key, 0).transposed(), c.value_size());
      grads.k.add_product(v_grad(), entering.from(key, 0).transposed(), c.value_size());
      grads.k.for_each([&](const Element& e) { grads.k[e] = -grads.k[e]; });
    }
    for (int row = first_tile_row(); row < first_tile_row() + kThreadSide; ++row) {
      const int columns = row < keys && !c.chunk.is_first ? c.value_size() : 0;
      float sum = 0;
      for (int column = place_in_row(); column < columns; column += kRowThreads)
        sum += entering(key + row, column) * c.entering_in(scratch.state_grads)(key + row, column);
      sum = row_sum(sum);
      if (place_in_row() == 0) shared_vector(SharedVector::kReads)[row] = sum;
    }
  }

  // Horner's rule, with the decays in the first square.
  __device__ void through_pairs(int key, TokenGrads& grads) const {
    const View<float> decays = shared_square();
    for (int j = 0; j < c.chunk.count && j < first_tile_row() + kThreadSide; ++j) {
      grads.q.for_each([&](const Element& e) {
        if (j > e.row) return;
        grads.q[e] *= decays(j, e.column);
        grads.k[e] *= decays(j, e.column);
        if (j == e.row) return;
        const float written = unit_k(j, key + e.column) * shared_vector(SharedVector::kBeta)[j];
        grads.q[e] += pair_by_q(e.row, j) * written;
        grads.k[e] += pair_by_k(e.row, j) * written;
      });
    }
    for (int i = c.chunk.count - 1; i > first_tile_row(); --i) {
      grads.written.for_each([&](const Element& e) {
        if (i <= e.row) return;
        const float read =
            pair_by_q(i, e.row) * unit_q(i, key + e.column) + pair_by_k(i, e.row) * unit_k(i, key + e.column);
        grads.written[e] = (grads.written[e] + read) * decays(i, e.column);
      });
    }
  }

  // Stores the gradients of one tile of the channels, and adds this thread's part of beta's for its rows.
  __device__ void through_channels(int key, float (&beta_grads)[kThreadSide]) const {
    const int count = c.chunk.count;
    const int keys = tile_extent(c.key_size(), key);
    TokenGrads grads{{count, keys}, {count, keys}, {count, keys}};
    through_states(key, keys, grads);
    grads.q.for_each([&](const Element& e) {
      shared_square().at(e.row, e.column) = expf(c.log_decay()(e.row, key + e.column));
    });
    __syncthreads();
    through_pairs(key, grads);
    __syncthreads();

    const View<float> changes = shared_square();  // Of the log-decay's gradient, from each token to the next.
    grads.q.for_each([&](const Element& e) {
      const float q = unit_q(e.row, key + e.column);
      const float k = unit_k(e.row, key + e.column);
      const float beta = shared_vector(SharedVector::kBeta)[e.row];
      const float own = pair_by_q(e.row, e.row);  // A token also reads its own write.
      const float written_grad = grads.written[e] + own * q;
      changes.at(e.row, e.column) = beta * k * grads.written[e] - q * grads.q[e] - k * grads.k[e];
      beta_grads[e.own_row] += k * written_grad;
      this->scaled_q_grad().at(e.row, key + e.column) = grads.q[e] + own * beta * k;
      this->scaled_k_grad().at(e.row, key + e.column) = grads.k[e] + beta * written_grad;
    });
    __syncthreads();
    if (const auto column = static_cast<int>(threadIdx.x); column < keys) {
      float passing = shared_vector(SharedVector::kReads)[column];
      for (int token = 0; token < count; ++token) {
        call.log_decay_grad[c.gate(token) * c.key_size() + key + column] = passing;
        passing += changes(token, column);
      }
    }
    __syncthreads();
  }
};

template <class T>
__global__ void __launch_bounds__(kBlockThreads, 1)
    channel_delta_rule_chunk_grads(const DeltaRuleBackward call) {
  const DeltaInputs& in = call.in;
  const BackwardScratch scratch(call);
  const int64_t heads = in.shape.value_heads;
  for (int64_t item = blockIdx.x; item < Chunk::numbers(in) * heads; item += gridDim.x) {
    const ChannelGrads<T> head{
        {call, scratch, {{in, call.scratch, Chunk::numbered(in, item / heads), item % heads}}}};
    if (head.c.chunk.count <= 0) continue;
    head.c.load_token_factors();
    head.recompute_delta();
    head.load_pair_grads();
    float beta_grads[kThreadSide] = {};
    for (int key = 0; key < head.c.key_size(); key += kTileSide) head.through_channels(key, beta_grads);
#pragma unroll
    for (int i = 0; i < kThreadSide; ++i) {
      const float sum = row_sum(beta_grads[i]);
      const int token = first_tile_row() + i;
      if (place_in_row() == 0 && token < head.c.chunk.count) call.beta_grad[head.c.gate(token)] = sum;
    }
    head.store_key_grads();
    __syncthreads();  // The next chunk writes to the same memory.
  }
}

}  // namespace

void enqueue(const Queue& queue, const ChannelDeltaRuleBackward& call) {
  const DeltaInputs& in = call.in;
  const auto scan = past_channel_scratch<DeltaRuleBackward>(call);
  prepare_channel_chunks(queue, in, scan.scratch);
  with_element(in.type, [&](auto element) {
    using T = decltype(element);
    queue.launch("delta_rule_scan_backward", delta_rule_scan_backward<ChannelHead<T>>,
                 {ScanItem::count(in), kBlockThreads, kScanSharedFloats}, scan);
    queue.launch("channel_delta_rule_chunk_grads", channel_delta_rule_chunk_grads<T>,
                 {Chunk::numbers(in) * in.shape.value_heads, kBlockThreads, kChunkSharedFloats}, scan);
  });
}

}  // namespace peftrun::kernels::cuda
