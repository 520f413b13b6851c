// The gated delta rule's gradients. A thread walks a sequence's chunks from the last, carrying the state's
// gradient, and computes each chunk again from the state that entered it.
#if defined(PEFTRUN_DELTA_RULE_BACKWARD_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef PEFTRUN_DELTA_RULE_BACKWARD_INL
#undef PEFTRUN_DELTA_RULE_BACKWARD_INL
#else
#define PEFTRUN_DELTA_RULE_BACKWARD_INL
#endif

#include <algorithm>

#include "kernels/cpu/delta_rule-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace peftrun::kernels::HWY_NAMESPACE {

class DeltaBackward {
 public:
  DeltaBackward(const DeltaRuleBackward& call, ScratchArena& arena)
      : call_(call),
        chunk_(call.in, arena),
        state_grads_(arena.matrix(call.in.shape.group() * chunk_.key_size, chunk_.value_size)),
        q_grad_(arena.matrix(kDeltaChunk, chunk_.key_size)),
        k_grad_(arena.matrix(kDeltaChunk, chunk_.key_size)),
        qk_grad_(arena.matrix(kDeltaChunk, kDeltaChunk)),
        kk_grad_(arena.matrix(kDeltaChunk, kDeltaChunk)),
        state_(arena.matrix(chunk_.key_size, chunk_.value_size)),
        output_grad_(arena.matrix(kDeltaChunk, chunk_.value_size)),
        v_grad_(arena.matrix(kDeltaChunk, chunk_.value_size)),
        weight_grad_(arena.matrix(kDeltaChunk, kDeltaChunk)),
        term_(arena.matrix(kDeltaChunk, std::max(chunk_.key_size, kDeltaChunk))) {}

  void run(int64_t sequence, int64_t key_head) {
    const DeltaInputs& in = call_.in;
    const int64_t begin = in.boundaries[sequence];
    const int64_t end = in.boundaries[sequence + 1];
    state_grads_.clear(in.shape.group() * chunk_.key_size);
    for (int64_t index = hwy::DivCeil(end - begin, kDeltaChunk) - 1; index >= 0; --index) {
      chunk_.load_keys(begin + index * kDeltaChunk, end, key_head);
      for (const ScratchMatrix& sum : {q_grad_, k_grad_, qk_grad_, kk_grad_}) sum.clear(chunk_.count);
      for (int64_t member = 0; member < in.shape.group(); ++member) {
        const int64_t head = key_head * in.shape.group() + member;
        const ScratchMatrix state_grad = state_grads_.from(member * chunk_.key_size);
        if (index == 0) {
          state_.clear(chunk_.key_size);
        } else {
          chunk_.state_rows(in.state_after(chunk_.first - kDeltaChunk, head))
              .load(call_.chunk_states, state_);
        }
        chunk_.solve(head, state_);
        store_v_grad(head, state_grad);
        through_pairs();
        through_writes(state_grad);
        std::fill_n(reads_, kDeltaChunk, 0.0F);
        const float carried = index == 0 ? 0 : through_entering_state(state_grad);
        store_gate_grads(head, carried);
      }
      store_key_grads(key_head);
    }
  }

 private:
  // V's gradient is the residual's: solverᵀ times Delta's.
  void store_v_grad(int64_t head, const ScratchMatrix& state_grad) const {
    const DeltaChunk& c = chunk_;
    const ScratchMatrix& delta_grad = c.residual;
    c.output_rows(head).load(call_.output_grad, output_grad_);
    multiply_small(c.k.left(), state_grad.right(), delta_grad.set(), c.count, c.value_size, c.key_size);
    for (int64_t i = 0; i < c.count; ++i) scale_row(delta_grad[i], c.to_end(i) * c.beta[i], c.value_size);
    multiply_small(c.attention.transposed(), output_grad_.right(), delta_grad.add(), c.count, c.value_size,
                   c.count, Triangle::kUpperLeft);
    multiply_small(c.solver.transposed(), delta_grad.right(), v_grad_.set(), c.count, c.value_size, c.count,
                   Triangle::kUpperLeft);
    c.v_rows(head).store(v_grad_, call_.qkv_grad);
  }

  // `attention` has the gradient dOutput Deltaᵀ, and the matrix that `solver` inverts has -dV Deltaᵀ.
  void through_pairs() const {
    const DeltaChunk& c = chunk_;
    const Panels deltas = pack(c.delta.transposed(), c.value_size, c.count, c.packed);
    multiply_small(output_grad_.left(), deltas, weight_grad_.set(), c.count, c.count, c.value_size,
                   Triangle::kLowerResult);
    multiply_small(v_grad_.left(), deltas, term_.set(-1), c.count, c.count, c.value_size,
                   Triangle::kLowerResult);
    for (int64_t i = 0; i < c.count; ++i) {
      term_[i][i] = 0;
      for_each_vector(i + 1, [&](auto at) PEFTRUN_INLINE {
        const Floats by_q = hn::Mul(at.load(weight_grad_[i]), at.load(c.decays[i]));
        const Floats by_k = hn::Mul(at.load(term_[i]), at.load(c.decays[i]));
        at.store(hn::MulAdd(by_q, at.load(c.beta), at.load(qk_grad_[i])), qk_grad_[i]);
        at.store(hn::MulAdd(by_k, at.load(c.beta), at.load(kk_grad_[i])), kk_grad_[i]);
        at.store(hn::MulAdd(by_q, at.load(c.qk[i]), hn::Mul(by_k, at.load(c.kk[i]))), weight_grad_[i]);
      });
    }
  }

  // Through what the tokens add to the next state.
  void through_writes(const ScratchMatrix& state_grad) {
    const DeltaChunk& c = chunk_;
    multiply_small(c.delta.left(), pack(state_grad.transposed(), c.value_size, c.key_size, c.packed),
                   term_.set(), c.count, c.key_size, c.value_size);
    for (int64_t i = 0; i < c.count; ++i) {
      writes_[i] = c.to_end(i) * row_dot(c.k[i], term_[i], c.key_size);
      add_to_row(k_grad_[i], term_[i], c.to_end(i) * c.beta[i], c.key_size);
    }
  }

  // Through what the tokens read of the entering state, whose gradient `state_grad` becomes. Returns the
  // gradient of the logarithm of its decay into the next state.
  float through_entering_state(const ScratchMatrix& state_grad) {
    const DeltaChunk& c = chunk_;
    float carried = 0;
    for (int64_t row = 0; row < c.key_size; ++row) {
      scale_row(state_grad[row], c.whole_decay(), c.value_size);
      carried += row_dot(state_[row], state_grad[row], c.value_size);
    }
    const Panels across = pack(state_.transposed(), c.value_size, c.key_size, c.packed);
    through_reads(c.q, output_grad_, 1, across, q_grad_, state_grad);
    through_reads(c.k, v_grad_, -1, across, k_grad_, state_grad);
    return carried;
  }

  // Of a term sign * a * X S, whose gradient `grad` is overwritten.
  void through_reads(const ScratchMatrix& x, const ScratchMatrix& grad, float sign,
                     const Panels& state_across, const ScratchMatrix& x_grad,
                     const ScratchMatrix& state_grad) {
    const DeltaChunk& c = chunk_;
    // Once the entering state has decayed to nothing, no later token reads it.
    const int64_t readers = std::find(c.from_start, c.from_start + c.count, 0.0F) - c.from_start;
    if (readers == 0) return;
    for (int64_t i = 0; i < readers; ++i) scale_row(grad[i], sign * c.from_start[i], c.value_size);
    multiply_small(grad.left(), state_across, term_.set(), readers, c.key_size, c.value_size);
    for (int64_t i = 0; i < readers; ++i) {
      reads_[i] += row_dot(x[i], term_[i], c.key_size);
      add_to_row(x_grad[i], term_[i], 1, c.key_size);
    }
    multiply_small(x.transposed(), grad.right(), state_grad.add(), c.key_size, c.value_size, readers);
  }

  // Token t's decay is a factor of all that passes from before t to t or later. Summing just those terms
  // avoids the cancellation of the usual row sums less column sums.
  void store_gate_grads(int64_t head, float carried) {
    const DeltaChunk& c = chunk_;
    float* const from_token = writes_;  // All that passes from each token to t or later, over its beta.
    for (int64_t t = c.count - 1; t >= 0; --t) {
      add_to_row(from_token, weight_grad_[t], 1, t + 1);
      carried += reads_[t];
      call_.beta_grad[c.gate(t, head)] = from_token[t];
      call_.log_decay_grad[c.gate(t, head)] = carried + row_dot(from_token, c.beta, t);
    }
  }

  void store_key_grads(int64_t key_head) const {
    const DeltaChunk& c = chunk_;
    const auto add = [&](const ScratchMatrix& sum, const Matrix& pairs, const ScratchMatrix& x,
                         Triangle zeros) {
      multiply_small(pairs, x.right(), sum.add(), c.count, c.key_size, c.count, zeros);
    };
    add(q_grad_, qk_grad_.left(), c.k, Triangle::kLowerLeft);
    add(k_grad_, qk_grad_.transposed(), c.q, Triangle::kUpperLeft);
    add(k_grad_, kk_grad_.left(), c.k, Triangle::kLowerLeft);
    add(k_grad_, kk_grad_.transposed(), c.k, Triangle::kUpperLeft);
    c.store_key_grads(key_head, q_grad_, k_grad_, call_.qkv_grad);
  }

  const DeltaRuleBackward& call_;
  DeltaChunk chunk_;
  ScratchMatrix state_grads_;                          // Of the group's heads, one below the other.
  ScratchMatrix q_grad_, k_grad_, qk_grad_, kk_grad_;  // Summed over the group.

  // Of one value head.
  ScratchMatrix state_, output_grad_, v_grad_;
  ScratchMatrix weight_grad_;  // W's gradient, times D.
  ScratchMatrix term_;
  float reads_[kDeltaChunk] = {};   // The gradient of log a.
  float writes_[kDeltaChunk] = {};  // That of beta, through the next state.
};

}  // namespace peftrun::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
