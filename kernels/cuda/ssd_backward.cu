#include "kernels/cuda/ssd_chunk.cuh"

// A pass from each sequence's end gives the gradients of the states between chunks. With those, the chunks
// are independent.
namespace peftrun::kernels::cuda {
namespace {

// As chunk_states. They follow the parts of b's and c's gradients.
__device__ float* state_grads(const SsdScanBackward& call) {
  return call.scratch + call.in.tokens * call.in.shape.grad_parts();
}

template <class T>
__device__ View<const T> output_grad(const SsdScanBackward& call, const SsdHead<T>& h) {
  return h.head_in(static_cast<const T*>(call.output_grad), call.in.shape.x_width());
}

template <class T>
__global__ void __launch_bounds__(kBlockThreads, 1) ssd_pass_state_grads(const SsdScanBackward call) {
  const SsdInputs& in = call.in;
  for (int64_t number = blockIdx.x; number < SsdStateTile::count(in); number += gridDim.x) {
    const SsdStateTile tile = SsdStateTile::numbered(in, number);
    Tile grad = tile.zeros(in);
    for (int index = tile.chunks - 1; index > 0; --index) {
      const SsdHead<T> h = tile.in_chunk<T>(in, index);
      h.load_decays(/*with_square=*/false);
      grad.for_each([&](const Element& e) { grad[e] *= h.whole_decay(); });
      grad.add_product(h.c().from(0, tile.row).transposed(), output_grad(call, h).from(0, tile.column),
                       h.chunk.count, SsdShared::from_start());
      grad.store(h.entering_in(state_grads(call)).from(tile.row, tile.column));
    }
  }
}

// One batch's gradients in one chunk, head by head.
template <class T>
struct BatchGrads {
  const SsdScanBackward& call;
  SsdHead<T> h;
  View<float> b_grad;  // The batch's parts, of which a thread always takes the same elements.
  View<float> c_grad;

  // step * X has the gradient (L * C Bᵀ)ᵀ dOutput + e * B dS.
  __device__ void store_x_grad(Tile& cb) const {
    cb.for_each([&](const Element& e) {
      SsdShared::pairs().at(e.row, e.column) = cb[e] * SsdShared::decays()(e.row, e.column);
    });
    for (int column = 0; column < h.head_size(); column += kTileSide) {
      const View<const T> y_grad = output_grad(call, h).from(0, column);
      Tile grad(h.chunk.count, tile_extent(h.head_size(), column));
      if (!h.chunk.is_last) {
        grad.add_product(h.b(), h.leaving_in(state_grads(call)).from(0, column), h.state_size());
        grad.scale_rows(SsdShared::to_end());
      }
      grad.add_product(SsdShared::pairs().transposed(), y_grad, h.chunk.count);
      grad.for_each([&](const Element& e) {
        grad[e] = grad[e] * SsdShared::step()[e.row] + h.in.skip[h.head] * y_grad(e.row, e.column);
      });
      grad.store(h.head_in(static_cast<T*>(call.xbc_grad), h.in.shape.xbc_width()).from(0, column));
    }
  }

  // The pairs' square gets, at [i, j], the gradient of token j's step through output i.
  __device__ void through_pairs(Tile& cb, Tile& cb_grad) const {
    Tile dots(h.chunk.count, h.chunk.count);
    dots.add_product(output_grad(call, h), h.x().transposed(), h.head_size());
    dots.for_each([&](const Element& e) {
      const float grad = dots[e] * SsdShared::decays()(e.row, e.column);
      cb_grad[e] += grad * SsdShared::step()[e.column];
      SsdShared::pairs().at(e.row, e.column) = grad * cb[e];
    });
  }

  // With P = rows stateᵀ, or 0 if there is no state, adds scales * P to `sum`, or starts that. `dots` gets
  // each row's dot of P with `own`, times `dot_scales`.
  template <class State>
  __device__ void through_state(View<const T> rows, State state, View<const T> own, const float* scales,
                                const float* dot_scales, View<float> sum, bool starts, float* dots) const {
    float totals[kThreadSide] = {};
    for (int column = 0; column < h.state_size(); column += kTileSide) {
      Tile product(h.chunk.count, tile_extent(h.state_size(), column));
      if (state.data != nullptr) product.add_product(rows, state.from(column, 0).transposed(), h.head_size());
      product.for_each([&](const Element& e) {
        totals[e.own_row] += product[e] * dot_scales[e.row] * own(e.row, column + e.column);
        float& total = sum.at(e.row, column + e.column);
        total = (starts ? 0 : total) + product[e] * scales[e.row];
      });
    }
#pragma unroll
    for (int i = 0; i < kThreadSide; ++i) {
      const float total = row_sum(totals[i]);
      if (place_in_row() == 0) dots[first_tile_row() + i] = total;
    }
  }

  // Token t's step weighs what it writes, and its decay all that passes from before t to t or later.
  __device__ void store_step_grads() const {
    const auto token = static_cast<int>(threadIdx.x);
    const int count = h.chunk.count;
    float decay_grad = 0;  // Of the logarithm. It starts with the path from state to state.
    if (!h.chunk.is_first && !h.chunk.is_last) {
      const float* const state = h.entering_in(call.chunk_states).data;
      const float* const grad = h.leaving_in(state_grads(call)).data;
      for (int i = token; i < h.state_size() * h.head_size(); i += kBlockThreads)
        decay_grad += state[i] * grad[i];
      decay_grad = block_sum(decay_grad) * h.whole_decay();
    }
    __syncthreads();
    const View<float> passing = SsdShared::pairs();  // Becomes all that passes from j to i or later.
    float written = token < count ? SsdShared::write_grads()[token] : 0;
    for (int row = count - 1; row >= token; --row) {
      written += passing(row, token);
      passing.at(row, token) = written * SsdShared::step()[token];
    }
    __syncthreads();
    if (token >= count) return;
    for (int j = 0; j < count; ++j) decay_grad += j < token ? passing(token, j) : SsdShared::read_grads()[j];
    call.step_grad[h.step_index(token)] = written + h.in.rate[h.head] * decay_grad;
  }

  template <class Pairs>
  __device__ void add_through_cb(Pairs cb_grad, View<const T> other, View<float> sum) const {
    for (int column = 0; column < h.state_size(); column += kTileSide) {
      Tile grad(h.chunk.count, tile_extent(h.state_size(), column));
      grad.add_product(cb_grad, other.from(0, column), h.chunk.count);
      grad.for_each([&](const Element& e) { sum.at(e.row, column + e.column) += grad[e]; });
    }
  }

  __device__ void run(const HeadBatch& batch) {
    Tile cb = h.cb();
    Tile cb_grad(h.chunk.count, h.chunk.count);
    for (; h.head < batch.end; ++h.head) {
      const bool starts = h.head == batch.first;
      h.load_decays(/*with_square=*/true);
      store_x_grad(cb);
      through_pairs(cb, cb_grad);
      through_state(output_grad(call, h), h.entering_in(call.chunk_states), h.c(), SsdShared::from_start(),
                    SsdShared::from_start(), c_grad, starts, SsdShared::read_grads());
      through_state(h.x(), h.leaving_in(state_grads(call)), h.b(), SsdShared::writes(), SsdShared::to_end(),
                    b_grad, starts, SsdShared::write_grads());
      store_step_grads();
    }
    cb_grad.store(SsdShared::decays());
    add_through_cb(SsdShared::decays(), h.b(), c_grad);
    add_through_cb(SsdShared::decays().transposed(), h.c(), b_grad);
  }
};

template <class T>
__global__ void __launch_bounds__(kBlockThreads, 1) ssd_chunk_grads(const SsdScanBackward call) {
  const SsdInputs& in = call.in;
  const int64_t batches = in.shape.batches();
  const int64_t width = in.shape.grad_parts();
  for (int64_t item = blockIdx.x; item < Chunk::numbers(in) * batches; item += gridDim.x) {
    const Chunk chunk = Chunk::numbered(in, item / batches);
    if (chunk.count <= 0) continue;
    const HeadBatch batch = in.shape.batch(item % batches);
    const View<float> parts{call.scratch + chunk.first * width + item % batches * 2 * in.shape.state_size,
                            static_cast<int>(width)};
    BatchGrads<T> grads{call,
                        {in, chunk, batch.first, batch.group},
                        parts,
                        parts.from(0, static_cast<int>(in.shape.state_size))};
    grads.run(batch);
  }
}

// An item is an element of b's or c's gradient.
template <class T>
__global__ void __launch_bounds__(kBlockThreads) ssd_sum_parts(const SsdScanBackward call) {
  const SsdShape& shape = call.in.shape;
  const int64_t width = 2 * shape.b_width();
  for (int64_t item = first_item(); item < call.in.tokens * width; item += item_step()) {
    const int64_t token = item / width;
    const int64_t column = item % width;
    const int64_t is_c = column / shape.b_width();
    const int64_t group = column % shape.b_width() / shape.state_size;
    const float* const parts = call.scratch + token * shape.grad_parts() +
                               (group * shape.group_batches() * 2 + is_c) * shape.state_size +
                               column % shape.state_size;
    float sum = 0;
    for (int64_t batch = 0; batch < shape.group_batches(); ++batch)
      sum += parts[batch * 2 * shape.state_size];
    narrow(sum, static_cast<T*>(call.xbc_grad)[token * shape.xbc_width() + shape.x_width() + column]);
  }
}

}  // namespace

void enqueue(const Queue& queue, const SsdScanBackward& call) {
  const SsdInputs& in = call.in;
  with_element(in.type, [&](auto element) {
    using T = decltype(element);
    if (in.tokens > kSsdChunk) {
      queue.launch("ssd_pass_state_grads", ssd_pass_state_grads<T>,
                   {SsdStateTile::count(in), kBlockThreads, SsdShared::kPassFloats}, call);
    }
    queue.launch("ssd_chunk_grads", ssd_chunk_grads<T>,
                 {Chunk::numbers(in) * in.shape.batches(), kBlockThreads, SsdShared::kChunkFloats}, call);
    queue.launch("ssd_sum_parts", ssd_sum_parts<T>, grid_for_items(in.tokens * 2 * in.shape.b_width()), call);
  });
}

}  // namespace peftrun::kernels::cuda
