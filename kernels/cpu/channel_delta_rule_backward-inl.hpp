// The gradients of the delta rule with a decay for each channel, chunk by chunk from a sequence's last.
#if defined(PEFTRUN_CHANNEL_DELTA_RULE_BACKWARD_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef PEFTRUN_CHANNEL_DELTA_RULE_BACKWARD_INL
#undef PEFTRUN_CHANNEL_DELTA_RULE_BACKWARD_INL
#else
#define PEFTRUN_CHANNEL_DELTA_RULE_BACKWARD_INL
#endif

#include "kernels/cpu/channel_delta_rule-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace peftrun::kernels::HWY_NAMESPACE {

class ChannelDeltaBackward {
 public:
  ChannelDeltaBackward(const DeltaRuleBackward& call, ScratchArena& arena)
      : call_(call),
        chunk_(call.in, arena),
        state_(arena.matrix(chunk_.key_size, chunk_.value_size)),
        state_grad_(arena.matrix(chunk_.key_size, chunk_.value_size)),
        output_grad_(arena.matrix(kDeltaChunk, chunk_.value_size)),
        v_grad_(arena.matrix(kDeltaChunk, chunk_.value_size)),
        q_grad_(arena.matrix(kDeltaChunk, chunk_.key_size)),
        k_grad_(arena.matrix(kDeltaChunk, chunk_.key_size)),
        written_grad_(arena.matrix(kDeltaChunk, chunk_.key_size)),
        passing_(arena.floats(chunk_.key_size)) {}

  void run(int64_t sequence, int64_t head) {
    const DeltaInputs& in = call_.in;
    const int64_t begin = in.boundaries[sequence];
    const int64_t end = in.boundaries[sequence + 1];
    state_grad_.clear(chunk_.key_size);
    for (int64_t first = begin + (hwy::DivCeil(end - begin, kDeltaChunk) - 1) * kDeltaChunk; first >= begin;
         first -= kDeltaChunk) {
      chunk_.load_keys(first, end, head);
      if (first == begin) {
        state_.clear(chunk_.key_size);
      } else {
        chunk_.state_rows(in.state_after(first - kDeltaChunk, head)).load(call_.chunk_states, state_);
      }
      chunk_.solve(head, state_);
      store_v_grad(head);
      through_states(first == begin);
      through_pairs();
      store_gate_grads(head);
      chunk_.store_key_grads(head, q_grad_, k_grad_, call_.qkv_grad);
    }
  }

 private:
  static constexpr int64_t kRowsAtOnce = ChannelDeltaChunk::kRowsAtOnce;

  void store_v_grad(int64_t head) const {
    const ChannelDeltaChunk& c = chunk_;
    c.output_rows(head).load(call_.output_grad, output_grad_);
    multiply_small(c.writing_k.left(), state_grad_.right(), c.residual.set(), c.count, c.value_size,
                   c.key_size);
    multiply_small(c.attention.transposed(), output_grad_.right(), c.residual.add(), c.count, c.value_size,
                   c.count, Triangle::kUpperLeft);
    multiply_small(c.solver.transposed(), c.residual.right(), v_grad_.set(), c.count, c.value_size, c.count,
                   Triangle::kUpperLeft);
    c.v_rows(head).store(v_grad_, call_.qkv_grad);
  }

  // The three gradients' first terms, without a and e. The state's gradient moves to the chunk's start.
  void through_states(bool is_first) const {
    const ChannelDeltaChunk& c = chunk_;
    for (const ScratchMatrix& grad : {q_grad_, k_grad_, written_grad_}) grad.clear(c.padded_count());
    multiply_small(c.delta.left(), pack(state_grad_.transposed(), c.value_size, c.key_size, c.packed),
                   written_grad_.set(), c.count, c.key_size, c.value_size);
    if (is_first) return;
    const Panels across = pack(state_.transposed(), c.value_size, c.key_size, c.packed);
    multiply_small(output_grad_.left(), across, q_grad_.set(), c.count, c.key_size, c.value_size);
    multiply_small(v_grad_.left(), across, k_grad_.set(-1), c.count, c.key_size, c.value_size);
    c.decay_state(state_grad_);
    multiply_small(c.reading_q.transposed(), output_grad_.right(), state_grad_.add(), c.key_size,
                   c.value_size, c.count);
    multiply_small(c.reading_k.transposed(), v_grad_.right(), state_grad_.add(-1), c.key_size, c.value_size,
                   c.count);
  }

  // Gq and Gk take the places of `qk` and `kk`.
  void through_pairs() const {
    const ChannelDeltaChunk& c = chunk_;
    const Panels deltas = pack(c.delta.transposed(), c.value_size, c.count, c.packed);
    multiply_small(output_grad_.left(), deltas, c.qk.set(), c.count, c.count, c.value_size,
                   Triangle::kLowerResult);
    multiply_small(v_grad_.left(), deltas, c.kk.set(-1), c.count, c.count, c.value_size,
                   Triangle::kLowerResult);
    for_each_vector(c.key_size, [&](auto at) PEFTRUN_INLINE {
      for (int64_t token = 0; token < c.count; token += kRowsAtOnce) {
        add_reads(at, token);
        add_writes(at, token);
      }
    });
  }

  // Horner's rule over the earlier tokens, for some tokens from `first` on and one vector of channels.
  template <class Place>
  HWY_INLINE void add_reads(Place at, int64_t first) const {
    const ChannelDeltaChunk& c = chunk_;
    Floats by_q[kRowsAtOnce];
    Floats by_k[kRowsAtOnce];
    HWY_UNROLL(4)
    for (int64_t i = 0; i < kRowsAtOnce; ++i) {
      by_q[i] = at.load(q_grad_[first + i]);
      by_k[i] = at.load(k_grad_[first + i]);
    }
    const auto add = [&](int64_t j, int64_t first_reader) PEFTRUN_INLINE {
      const Floats decay = at.load(c.steps[j]);
      const Floats written = hn::Mul(at.load(c.k[j]), splat(c.beta[j]));
      HWY_UNROLL(4)
      for (int64_t i = first_reader; i < kRowsAtOnce; ++i) {
        by_q[i] = hn::MulAdd(by_q[i], decay, hn::Mul(written, splat(c.qk[first + i][j])));
        by_k[i] = hn::MulAdd(by_k[i], decay, hn::Mul(written, splat(c.kk[first + i][j])));
      }
    };
    for (int64_t j = 0; j < first; ++j) add(j, 0);
    HWY_UNROLL(4)
    for (int64_t i = 0; i < kRowsAtOnce; ++i) {
      at.store(hn::Mul(by_q[i], at.load(c.steps[first + i])), q_grad_[first + i]);
      at.store(hn::Mul(by_k[i], at.load(c.steps[first + i])), k_grad_[first + i]);
      add(first + i, i + 1);
    }
  }

  // Likewise over the later tokens, from the last.
  template <class Place>
  HWY_INLINE void add_writes(Place at, int64_t first) const {
    const ChannelDeltaChunk& c = chunk_;
    Floats sums[kRowsAtOnce];
    HWY_UNROLL(4)
    for (int64_t j = 0; j < kRowsAtOnce; ++j) sums[j] = at.load(written_grad_[first + j]);
    const auto add = [&](int64_t i, int64_t writers) PEFTRUN_INLINE {
      const Floats decay = at.load(c.steps[i]);
      const Floats query = hn::Mul(at.load(c.q[i]), decay);
      const Floats key = hn::Mul(at.load(c.k[i]), decay);
      HWY_UNROLL(4)
      for (int64_t j = 0; j < writers; ++j) {
        const Floats read =
            hn::MulAdd(query, splat(c.qk[i][first + j]), hn::Mul(key, splat(c.kk[i][first + j])));
        sums[j] = hn::MulAdd(sums[j], decay, read);
      }
    };
    for (int64_t i = c.count - 1; i >= first + kRowsAtOnce; --i) add(i, kRowsAtOnce);
    HWY_UNROLL(4)
    for (int64_t j = kRowsAtOnce - 1; j >= 0; --j) {
      at.store(sums[j], written_grad_[first + j]);
      if (first + j < c.count) add(first + j, j);
    }
  }

  // It also completes q's and k's gradients, with what each token reads of its own write.
  void store_gate_grads(int64_t head) const {
    const ChannelDeltaChunk& c = chunk_;
    for (int64_t row = 0; row < c.key_size; ++row)
      passing_[row] = row_dot(state_[row], state_grad_[row], c.value_size);
    for (int64_t t = 0; t < c.count; ++t) {
      const Floats own = splat(c.qk[t][t]);
      const Floats beta = splat(c.beta[t]);
      Floats beta_grad = splat(0);
      for_each_vector(c.key_size, [&](auto at) PEFTRUN_INLINE {
        const Floats query = at.load(c.q[t]);
        const Floats key = at.load(c.k[t]);
        const Floats written = hn::Mul(key, beta);
        const Floats reads = hn::MulAdd(query, at.load(q_grad_[t]), hn::Mul(key, at.load(k_grad_[t])));
        const Floats passing = at.load(passing_);
        at.store(passing, call_.log_decay_grad + c.gate(t, head) * c.key_size);
        at.store(hn::Add(passing, hn::MulSub(written, at.load(written_grad_[t]), reads)), passing_);
        const Floats written_grad = hn::MulAdd(own, query, at.load(written_grad_[t]));
        beta_grad = hn::MulAdd(key, written_grad, beta_grad);
        at.store(hn::MulAdd(own, written, at.load(q_grad_[t])), q_grad_[t]);
        at.store(hn::MulAdd(beta, written_grad, at.load(k_grad_[t])), k_grad_[t]);
      });
      call_.beta_grad[c.gate(t, head)] = hn::ReduceSum(kFloats, beta_grad);
    }
  }

  const DeltaRuleBackward& call_;
  ChannelDeltaChunk chunk_;
  ScratchMatrix state_, state_grad_, output_grad_, v_grad_;
  ScratchMatrix q_grad_, k_grad_, written_grad_;  // The header's three.
  float* passing_;                                // Through the next token's decay.
};

}  // namespace peftrun::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
