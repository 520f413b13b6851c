#pragma once

#include "kernels/cuda/delta_chunk.cuh"

// The serial parts of the delta rules, for a ChunkHead or a Head that is derived from one. The scan from each
// sequence's end gives the gradients of V and of the states between chunks. With those, the chunks are
// independent.
namespace peftrun::kernels::cuda {

template <class Head>
__global__ void __launch_bounds__(kBlockThreads, kMinScanBlocks) delta_rule_scan(const DeltaRule call) {
  using T = typename Head::Stored;
  const DeltaInputs& in = call.in;
  for (int64_t number = blockIdx.x; number < ScanItem::count(in); number += gridDim.x) {
    const ScanItem item = ScanItem::numbered(in, number);
    float* const kept =
        call.states == nullptr
            ? nullptr
            : call.states + (item.sequence * in.shape.value_heads + item.head) * in.shape.state_size();
    for (int index = 0; index < item.chunks; ++index) {
      const Head c{ChunkHead<T>{in, call.scratch, Chunk::at(in, item.sequence, index), item.head}};
      View<float> entering = c.entering_in(call.chunk_states);
      View<float> leaving = c.leaving_in(call.chunk_states);
      if (c.chunk.is_first) entering.data = kept;
      if (c.chunk.is_last) leaving.data = kept;
      const View<float> delta = shared_square();
      c.delta(c.reading_k(), entering, item.column, item.columns).store(delta);

      Tile output(c.chunk.count, item.columns);
      if (entering.data != nullptr) {
        output.add_product(c.reading_q(), entering.from(0, item.column), c.key_size());
        output.scale_rows(c.q_reads());
      }
      output.add_product(c.attention(), delta, c.chunk.count);
      output.store(c.output_in(static_cast<T*>(call.output)).from(0, item.column));

      for (int key = 0; key < c.key_size() && leaving.data != nullptr; key += kTileSide) {
        Tile next(tile_extent(c.key_size(), key), item.columns);
        if (entering.data != nullptr) {
          next.for_each([&](const Element& e) {
            next[e] = c.whole_decay(key + e.row) * entering(key + e.row, item.column + e.column);
          });
        }
        next.add_product(c.writing_k().from(0, key).transposed(), delta, c.chunk.count, c.k_writes());
        next.store(leaving.from(key, item.column));
      }
    }
  }
}

// The float32 arrays that follow those of prepare_chunks.
struct BackwardScratch {
  float* deltas;        // [tokens, value_width]
  float* v_grads;       // Likewise.
  float* scaled_grads;  // [tokens, 2 * key_width]: of the scaled q and k.
  float* state_grads;   // As chunk_states.

  __device__ explicit BackwardScratch(const DeltaRuleBackward& call)
      : deltas(call.scratch + call.in.tokens * call.in.shape.scratch()),
        v_grads(deltas + call.in.tokens * call.in.shape.value_width()),
        scaled_grads(v_grads + call.in.tokens * call.in.shape.value_width()),
        state_grads(scaled_grads + call.in.tokens * 2 * call.in.shape.key_width()) {}
};

template <class Head>
__global__ void __launch_bounds__(kBlockThreads, kMinScanBlocks)
    delta_rule_scan_backward(const DeltaRuleBackward call) {
  using T = typename Head::Stored;
  const DeltaInputs& in = call.in;
  const BackwardScratch scratch(call);
  for (int64_t number = blockIdx.x; number < ScanItem::count(in); number += gridDim.x) {
    const ScanItem item = ScanItem::numbered(in, number);
    for (int index = item.chunks - 1; index >= 0; --index) {
      const Head c{ChunkHead<T>{in, call.scratch, Chunk::at(in, item.sequence, index), item.head}};
      const View<float> leaving = c.leaving_in(scratch.state_grads);
      const View<const T> output_grad =
          c.output_in(static_cast<const T*>(call.output_grad)).from(0, item.column);

      Tile delta_grad(c.chunk.count, item.columns);
      if (!c.chunk.is_last) {
        delta_grad.add_product(c.writing_k(), leaving.from(0, item.column), c.key_size());
        delta_grad.scale_rows(c.k_writes());
      }
      delta_grad.add_product(c.attention().transposed(), output_grad, c.chunk.count);
      delta_grad.store(shared_square());

      Tile v_grad(c.chunk.count, item.columns);
      v_grad.add_product(c.solver().transposed(), shared_square(), c.chunk.count);
      v_grad.store(c.v_in(static_cast<T*>(call.qkv_grad), in.shape.qkv_width()).from(0, item.column));
      v_grad.store(c.output_in(scratch.v_grads).from(0, item.column));
      v_grad.for_each([&](const Element& e) { shared_square().at(e.row, e.column) = -v_grad[e]; });

      for (int key = 0; key < c.key_size() && !c.chunk.is_first; key += kTileSide) {
        Tile grad(tile_extent(c.key_size(), key), item.columns);
        if (!c.chunk.is_last) {
          grad.for_each([&](const Element& e) {
            grad[e] = c.whole_decay(key + e.row) * leaving(key + e.row, item.column + e.column);
          });
        }
        grad.add_product(c.reading_q().from(0, key).transposed(), output_grad, c.chunk.count, c.q_reads());
        grad.add_product(c.reading_k().from(0, key).transposed(), shared_square(), c.chunk.count,
                         c.k_reads());
        grad.store(c.entering_in(scratch.state_grads).from(key, item.column));
      }
    }
  }
}

// What the gradients of one head's chunk have in common under either kind of decay.
template <class Head>
struct ChunkGrads {
  using T = typename Head::Stored;

  const DeltaRuleBackward& call;
  const BackwardScratch& scratch;
  Head c;

  __device__ View<const T> output_grad() const {
    return c.output_in(static_cast<const T*>(call.output_grad));
  }
  __device__ View<float> v_grad() const { return c.output_in(scratch.v_grads); }
  __device__ View<float> delta() const { return c.output_in(scratch.deltas); }
  __device__ View<float> scaled_q_grad() const {
    return c.q_in(scratch.scaled_grads, 2 * c.in.shape.key_width());
  }
  __device__ View<float> scaled_k_grad() const {
    return c.k_in(scratch.scaled_grads, 2 * c.in.shape.key_width());
  }

  __device__ void recompute_delta() const {
    for (int column = 0; column < c.value_size(); column += kTileSide) {
      c.delta(c.reading_k(), c.entering_in(call.chunk_states), column, tile_extent(c.value_size(), column))
          .store(delta().from(0, column));
    }
  }

  // y = factor * x / |x|, so x's gradient is y's without its part along x, times factor / |x|, which is
  // `scales`.
  __device__ void through_unit_length(View<const T> x, View<float> y_grad, const float* scales, float factor,
                                      View<T> x_grad) const {
    for (int first = 0; first < c.chunk.count; first += kRowThreads) {
      const int row = first + first_tile_row() / kThreadSide;
      const int columns = row < c.chunk.count ? c.key_size() : 0;
      float dot = 0;
      for (int column = place_in_row(); column < columns; column += kRowThreads)
        dot += x(row, column) * y_grad(row, column);
      const float inverse_length = scales[row] / factor;
      const float along = row_sum(dot) * inverse_length * inverse_length;
      for (int column = place_in_row(); column < columns; column += kRowThreads)
        narrow((y_grad(row, column) - along * x(row, column)) * scales[row], x_grad.at(row, column));
    }
  }

  __device__ void store_key_grads() const {
    T* const grads = static_cast<T*>(call.qkv_grad);
    const int64_t width = c.in.shape.qkv_width();
    through_unit_length(c.q(), scaled_q_grad(), shared_vector(SharedVector::kQScales),
                        rsqrtf(static_cast<float>(c.key_size())), c.q_in(grads, width));
    through_unit_length(c.k(), scaled_k_grad(), shared_vector(SharedVector::kKScales), 1,
                        c.k_in(grads, width));
  }
};

}  // namespace peftrun::kernels::cuda
