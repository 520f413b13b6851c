#include "kernels/cuda/delta_scans.cuh"

namespace peftrun::kernels::cuda {
namespace {

// One value head's part of the gradients of q, k and the gates, in one chunk.
template <class T>
struct HeadGrads : ChunkGrads<ChunkHead<T>> {
  using Base = ChunkGrads<ChunkHead<T>>;
  using Base::c, Base::call, Base::scratch, Base::output_grad, Base::v_grad, Base::delta, Base::scaled_q_grad,
      Base::scaled_k_grad;

  // `attention` has the gradient dOutput Deltaᵀ, and the matrix that `solver` inverts has -dV Deltaᵀ. In
  // their places go the gradient of Q Kᵀ, and that of K Kᵀ plus its transpose. The first square gets W's,
  // times D.
  __device__ void through_pairs() const {
    const float* const q_scales = shared_vector(SharedVector::kQScales);
    const float* const k_scales = shared_vector(SharedVector::kKScales);
    const float* const beta = shared_vector(SharedVector::kBeta);
    const View<float> decays = shared_square(1);
    const View<float> weight_grad = shared_square();
    const int count = c.chunk.count;

    Tile qk(count, count);
    Tile by_q(count, count);
    qk.add_product(c.q(), c.k().transposed(), c.key_size());
    by_q.add_product(output_grad(), delta().transposed(), c.value_size());
    qk.for_each([&](const Element& e) {
      const float grad = by_q[e] * decays(e.row, e.column);
      weight_grad.at(e.row, e.column) = grad * qk[e] * q_scales[e.row] * k_scales[e.column];
      by_q[e] = grad * beta[e.column];
    });
    by_q.store(c.attention());

    Tile kk(count, count);
    Tile by_k(count, count);
    kk.add_product(c.k(), c.k().transposed(), c.key_size());
    by_k.add_product(v_grad(), delta().transposed(), c.value_size());
    const View<float> kk_grad = c.solver();
    kk.for_each([&](const Element& e) {
      if (e.column > e.row) return;
      const float grad = e.column == e.row ? 0 : -by_k[e] * decays(e.row, e.column);
      weight_grad.at(e.row, e.column) += grad * kk[e] * k_scales[e.row] * k_scales[e.column];
      kk_grad.at(e.row, e.column) = kk_grad.at(e.column, e.row) = grad * beta[e.column];
    });
  }

  // Adds to the gradients of the scaled q and k, or starts them. The shared vector kReads gets the gradient
  // of log a, and kWrites that of beta through the next state.
  __device__ void through_keys(bool starts) const {
    const float* const q_scales = shared_vector(SharedVector::kQScales);
    const float* const k_scales = shared_vector(SharedVector::kKScales);
    const View<const float> entering = c.entering_in(call.chunk_states);
    const int count = c.chunk.count;
    float reads[kThreadSide] = {};
    float writes[kThreadSide] = {};
    for (int key = 0; key < c.key_size(); key += kTileSide) {
      const int keys = tile_extent(c.key_size(), key);
      const View<const T> q = c.q().from(0, key);
      const View<const T> k = c.k().from(0, key);
      const auto finish = [&](Tile& grad, View<float> sum) {
        if (!starts) grad.for_each([&](const Element& e) { grad[e] += sum(e.row, e.column); });
        grad.store(sum);
      };

      Tile q_grad(count, keys);
      if (!c.chunk.is_first) {
        q_grad.add_product(output_grad(), entering.from(key, 0).transposed(), c.value_size());
        q_grad.scale_rows(c.from_start());
        q_grad.for_each(
            [&](const Element& e) { reads[e.own_row] += q_grad[e] * q(e.row, e.column) * q_scales[e.row]; });
      }
      q_grad.add_product(c.attention(), k, count, k_scales);
      finish(q_grad, scaled_q_grad().from(0, key));

      Tile k_grad(count, keys);
      if (!c.chunk.is_first) {
        k_grad.add_product(v_grad(), entering.from(key, 0).transposed(), c.value_size());
        const float* const from_start = c.from_start();
        k_grad.for_each([&](const Element& e) {
          k_grad[e] *= -from_start[e.row];
          reads[e.own_row] += k_grad[e] * k(e.row, e.column) * k_scales[e.row];
        });
      }
      if (!c.chunk.is_last) {
        Tile written(count, keys);
        written.add_product(delta(), c.leaving_in(scratch.state_grads).from(key, 0).transposed(),
                            c.value_size());
        written.for_each([&](const Element& e) {
          const float grad = written[e] * shared_square(1)(count - 1, e.row);
          writes[e.own_row] += grad * k(e.row, e.column) * k_scales[e.row];
          k_grad[e] += grad * shared_vector(SharedVector::kBeta)[e.row];
        });
      }
      k_grad.add_product(c.attention().transposed(), q, count, q_scales);
      k_grad.add_product(c.solver(), k, count, k_scales);
      finish(k_grad, scaled_k_grad().from(0, key));
    }
#pragma unroll
    for (int i = 0; i < kThreadSide; ++i) {
      const float read = row_sum(reads[i]);
      const float write = row_sum(writes[i]);
      if (place_in_row() != 0) continue;
      shared_vector(SharedVector::kReads)[first_tile_row() + i] = read;
      shared_vector(SharedVector::kWrites)[first_tile_row() + i] = write;
    }
  }

  // Token t's decay is a factor of all that passes from before t to t or later. Summing just those terms
  // avoids the cancellation of the usual row sums less column sums.
  __device__ void store_gate_grads() const {
    const auto token = static_cast<int>(threadIdx.x);
    const int count = c.chunk.count;
    float carried = 0;  // From the entering state into the next.
    if (!c.chunk.is_first && !c.chunk.is_last) {
      const float* const state = c.entering_in(call.chunk_states).data;
      const float* const grad = c.leaving_in(scratch.state_grads).data;
      for (int i = token; i < c.key_size() * c.value_size(); i += kBlockThreads)
        carried += state[i] * grad[i];
      carried = block_sum(carried) * c.whole_decay();
    }
    __syncthreads();
    const View<float> passing = shared_square();  // Becomes, at [t, j], all that passes from j to t or later.
    if (token < count) {
      float sum = shared_vector(SharedVector::kWrites)[token];
      for (int row = count - 1; row >= token; --row) {
        sum += passing(row, token);
        passing.at(row, token) = sum * shared_vector(SharedVector::kBeta)[token];
      }
      call.beta_grad[c.gate(token)] = sum;
    }
    __syncthreads();
    if (token < count) {
      for (int j = 0; j < count; ++j)
        carried += j < token ? passing(token, j) : shared_vector(SharedVector::kReads)[j];
      call.log_decay_grad[c.gate(token)] = carried;
    }
  }
};

// A block takes all the value heads of a key head, so that no two add to one gradient.
template <class T>
__global__ void __launch_bounds__(kBlockThreads, 1) delta_rule_chunk_grads(const DeltaRuleBackward call) {
  const DeltaInputs& in = call.in;
  const BackwardScratch scratch(call);
  const int64_t group = in.shape.group();
  for (int64_t item = blockIdx.x; item < Chunk::numbers(in) * in.shape.key_heads; item += gridDim.x) {
    const Chunk chunk = Chunk::numbered(in, item / in.shape.key_heads);
    for (int64_t member = 0; member < group && chunk.count > 0; ++member) {
      const HeadGrads<T> head{
          {call, scratch, {in, call.scratch, chunk, item % in.shape.key_heads * group + member}}};
      head.c.load_gates();
      head.recompute_delta();
      head.through_pairs();
      head.through_keys(member == 0);
      head.store_gate_grads();
      if (member + 1 == group) head.store_key_grads();
      __syncthreads();  // The next head writes to the same memory.
    }
  }
}

}  // namespace

void enqueue(const Queue& queue, const DeltaRuleBackward& call) {
  const DeltaInputs& in = call.in;
  prepare_chunks(queue, in, call.scratch);
  with_element(in.type, [&](auto element) {
    using T = decltype(element);
    queue.launch("delta_rule_scan_backward", delta_rule_scan_backward<ChunkHead<T>>,
                 {ScanItem::count(in), kBlockThreads, kScanSharedFloats}, call);
    queue.launch("delta_rule_chunk_grads", delta_rule_chunk_grads<T>,
                 {Chunk::numbers(in) * in.shape.key_heads, kBlockThreads, kChunkSharedFloats}, call);
  });
}

}  // namespace peftrun::kernels::cuda
