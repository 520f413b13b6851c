// The gradients of Mamba-2's scan. A thread walks a sequence's chunks from the last, carrying the gradients
// of one batch's states. The batches' parts of b's and c's gradients are summed afterwards.
#if defined(PEFTRUN_SSD_BACKWARD_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef PEFTRUN_SSD_BACKWARD_INL
#undef PEFTRUN_SSD_BACKWARD_INL
#else
#define PEFTRUN_SSD_BACKWARD_INL
#endif

#include <algorithm>

#include "kernels/cpu/ssd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace peftrun::kernels::HWY_NAMESPACE {

class SsdBackward {
 public:
  SsdBackward(const SsdScanBackward& call, ScratchArena& arena)
      : call_(call),
        chunk_(call.in, arena),
        state_grads_(arena.matrix(kSsdBatchHeads * chunk_.state_size, chunk_.head_size)),
        b_grad_(arena.matrix(kSsdChunk, chunk_.state_size)),
        c_grad_(arena.matrix(kSsdChunk, chunk_.state_size)),
        cb_grad_(arena.matrix(kSsdChunk, kSsdChunk)),
        state_(arena.matrix(chunk_.state_size, chunk_.head_size)),
        output_grad_(arena.matrix(kSsdChunk, chunk_.head_size)),
        passing_(arena.matrix(kSsdChunk, kSsdChunk)),
        term_(arena.matrix(kSsdChunk, std::max(chunk_.state_size, chunk_.head_size))) {}

  void run(int64_t sequence, int64_t batch) {
    const SsdInputs& in = call_.in;
    const HeadBatch heads = in.shape.batch(batch);
    const int64_t begin = in.boundaries[sequence];
    const int64_t end = in.boundaries[sequence + 1];
    const int64_t last = hwy::DivCeil(end - begin, kSsdChunk) - 1;
    if (last > 0) state_grads_.clear(kSsdBatchHeads * chunk_.state_size);
    for (int64_t index = last; index >= 0; --index) {
      chunk_.load_group(begin + index * kSsdChunk, end, heads.group);
      for (const ScratchMatrix& sum : {b_grad_, c_grad_, cb_grad_}) sum.clear(chunk_.count);
      for (int64_t head = heads.first; head < heads.end; ++head) {
        const ScratchMatrix state_grad = state_grads_.from((head - heads.first) * chunk_.state_size);
        chunk_.load_head(head);
        std::fill_n(reads_, kSsdChunk, 0.0F);
        std::fill_n(writes_, kSsdChunk, 0.0F);
        store_x_grad(head, index == last ? nullptr : &state_grad);
        through_pairs();
        if (index < last) through_writes(state_grad);
        store_step_grads(head, index == 0 ? 0 : through_entering_state(head, state_grad));
      }
      store_parts(batch);
    }
  }

 private:
  // step * X has the gradient mixingᵀ dOutput + e * B dS.
  void store_x_grad(int64_t head, const ScratchMatrix* state_grad) const {
    const SsdChunk& k = chunk_;
    k.head_rows(k.in.shape.x_width(), head).load(call_.output_grad, output_grad_);
    if (state_grad != nullptr) {
      multiply_small(k.b.left(), state_grad->right(), term_.set(), k.count, k.head_size, k.state_size);
      for (int64_t i = 0; i < k.count; ++i) scale_row(term_[i], k.to_end(i), k.head_size);
    }
    multiply_small(k.mixing.transposed(), output_grad_.right(),
                   state_grad != nullptr ? term_.add() : term_.set(), k.count, k.head_size, k.count,
                   Triangle::kUpperLeft);
    for (int64_t i = 0; i < k.count; ++i) {
      scale_row(term_[i], k.step[i], k.head_size);
      add_to_row(term_[i], output_grad_[i], k.in.skip[head], k.head_size);
    }
    k.head_rows(k.in.shape.xbc_width(), head).store(term_, call_.xbc_grad);
  }

  void through_pairs() const {
    const SsdChunk& k = chunk_;
    multiply_small(output_grad_.left(), pack(k.x.transposed(), k.head_size, k.count, k.packed),
                   passing_.set(), k.count, k.count, k.head_size, Triangle::kLowerResult);
    for (int64_t i = 0; i < k.count; ++i) {
      for_each_vector(i + 1, [&](auto at) PEFTRUN_INLINE {
        const Floats grad = hn::Mul(at.load(passing_[i]), at.load(k.decays[i]));
        at.store(hn::MulAdd(grad, at.load(k.step), at.load(cb_grad_[i])), cb_grad_[i]);
        at.store(hn::Mul(grad, at.load(k.cb[i])), passing_[i]);
      });
    }
  }

  // Through what the tokens add to the next state.
  void through_writes(const ScratchMatrix& state_grad) {
    const SsdChunk& k = chunk_;
    multiply_small(k.x.left(), pack(state_grad.transposed(), k.head_size, k.state_size, k.packed),
                   term_.set(), k.count, k.state_size, k.head_size);
    for (int64_t i = 0; i < k.count; ++i) {
      writes_[i] = k.to_end(i) * row_dot(k.b[i], term_[i], k.state_size);
      add_to_row(b_grad_[i], term_[i], k.to_end(i) * k.step[i], k.state_size);
    }
  }

  // `state_grad` becomes the entering state's gradient. Returns that of the logarithm of its decay into the
  // next state.
  float through_entering_state(int64_t head, const ScratchMatrix& state_grad) {
    const SsdChunk& k = chunk_;
    k.state_rows(k.in.state_after(k.first - kSsdChunk, head)).load(call_.chunk_states, state_);
    Floats carried = splat(0);
    for (int64_t row = 0; row < k.state_size; ++row) {
      for_each_vector(k.head_size, [&](auto at) PEFTRUN_INLINE {
        const Floats grad = hn::Mul(at.load(state_grad[row]), splat(k.whole_decay()));
        at.store(grad, state_grad[row]);
        carried = hn::MulAdd(grad, at.load(state_[row]), carried);
      });
    }
    for (int64_t i = 0; i < k.count; ++i) scale_row(output_grad_[i], k.from_start[i], k.head_size);
    multiply_small(output_grad_.left(), pack(state_.transposed(), k.head_size, k.state_size, k.packed),
                   term_.set(), k.count, k.state_size, k.head_size);
    for (int64_t i = 0; i < k.count; ++i) {
      reads_[i] = row_dot(k.c[i], term_[i], k.state_size);
      add_to_row(c_grad_[i], term_[i], 1, k.state_size);
    }
    multiply_small(k.c.transposed(), output_grad_.right(), state_grad.add(), k.state_size, k.head_size,
                   k.count);
    return hn::ReduceSum(kFloats, carried);
  }

  // Token t's step weighs what it writes, and its decay all that passes from before t to t or later.
  void store_step_grads(int64_t head, float carried) {
    const SsdChunk& k = chunk_;
    for (int64_t t = k.count - 1; t >= 0; --t) {
      add_to_row(writes_, passing_[t], 1, t + 1);
      carried += reads_[t];
      call_.step_grad[k.step_index(t, head)] =
          writes_[t] + k.in.rate[head] * (carried + row_dot(writes_, k.step, t));
    }
  }

  void store_parts(int64_t batch) const {
    const SsdChunk& k = chunk_;
    multiply_small(cb_grad_.left(), k.b.right(), c_grad_.add(), k.count, k.state_size, k.count,
                   Triangle::kLowerLeft);
    multiply_small(cb_grad_.transposed(), k.c.right(), b_grad_.add(), k.count, k.state_size, k.count,
                   Triangle::kUpperLeft);
    const int64_t width = k.in.shape.grad_parts();
    StoredRows rows{Type::kFloat32, k.first * width + batch * 2 * k.state_size, width, k.count, k.state_size};
    rows.store(b_grad_, call_.scratch);
    rows.start += k.state_size;
    rows.store(c_grad_, call_.scratch);
  }

  const SsdScanBackward& call_;
  SsdChunk chunk_;
  ScratchMatrix state_grads_;                // Of the batch's heads, one below the other.
  ScratchMatrix b_grad_, c_grad_, cb_grad_;  // Summed over the batch.

  // Of one head.
  ScratchMatrix state_, output_grad_;
  ScratchMatrix passing_;  // At [i, j], the gradient of token j's step through output i.
  ScratchMatrix term_;
  float reads_[kSsdChunk] = {};   // The gradient of log a.
  float writes_[kSsdChunk] = {};  // That of the steps, at first only through the next state.
};

// Sums each group's parts in the first batch's place, and stores them.
inline void sum_ssd_parts(const SsdScanBackward& call, int64_t token) {
  const SsdShape& shape = call.in.shape;
  const int64_t size = shape.state_size;
  for (int64_t group = 0; group < shape.groups; ++group) {
    float* const sums = call.scratch + token * shape.grad_parts() + group * shape.group_batches() * 2 * size;
    for (int64_t batch = 1; batch < shape.group_batches(); ++batch)
      add_to_row(sums, sums + batch * 2 * size, 1, 2 * size);
    const int64_t start = token * shape.xbc_width() + shape.x_width() + group * size;
    StoredRows{call.in.type, start, shape.b_width(), 2, size}.store({sums, size}, call.xbc_grad);
  }
}

inline void ssd_scan_backward(const SsdScanBackward& call) {
  run_by_head_batches<SsdBackward>(call);
  parallel_for(call.in.tokens, call.in.shape.grad_parts(), [&](int64_t begin, int64_t end) {
    for (int64_t token = begin; token < end; ++token) sum_ssd_parts(call, token);
  });
}

}  // namespace peftrun::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
